"""What tests share. Everything here drives real processes and sockets."""
