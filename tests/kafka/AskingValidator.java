import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Has the test judge each token. It answers 200 with the principal and the expiry in milliseconds, or refuses. */
public final class AskingValidator implements AuthenticateCallbackHandler {
    private record Token(String value, String principalName, long lifetimeMs, Set<String> scope, Long startTimeMs)
            implements OAuthBearerToken {}

    private final HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private URI judge;

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {
        judge = URI.create((String) entries.get(0).getOptions().get("judge"));
    }

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            HttpResponse<String> answer = ask(validation.tokenValue());
            if (answer.statusCode() == 200) {
                String[] words = answer.body().split(" ");
                validation.token(new Token(validation.tokenValue(), words[0], Long.parseLong(words[1]), Set.of(), null));
            } else {
                validation.error("invalid_token", null, null);
            }
        }
    }

    private HttpResponse<String> ask(String token) throws IOException {
        HttpRequest request = HttpRequest.newBuilder(judge).POST(HttpRequest.BodyPublishers.ofString(token)).build();
        try {
            return client.send(request, HttpResponse.BodyHandlers.ofString());
        } catch (InterruptedException interruption) {
            throw new IOException(interruption);
        }
    }

    @Override
    public void close() {}
}
