"""`python -m calltape` is the `calltape` command."""

from calltape.cli.main import main

main()
