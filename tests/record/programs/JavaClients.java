import java.net.HttpURLConnection;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts to each URL with both of the standard library's clients. */
public class JavaClients {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            var old = (HttpURLConnection) URI.create(url + "/old").toURL().openConnection();
            old.setDoOutput(true);
            old.getOutputStream().write('a');
            old.getInputStream().readAllBytes();
            var request = HttpRequest.newBuilder(URI.create(url + "/new")).POST(HttpRequest.BodyPublishers.ofString("a"));
            HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        }
    }
}
