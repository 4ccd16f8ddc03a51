package tidegate.peer;

import java.nio.charset.StandardCharsets;
import javax.crypto.spec.SecretKeySpec;
import org.springframework.cloud.gateway.filter.GatewayFilter;
import org.springframework.cloud.gateway.filter.factory.AbstractGatewayFilterFactory;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatus;
import org.springframework.security.oauth2.jwt.JwtException;
import org.springframework.security.oauth2.jwt.NimbusReactiveJwtDecoder;
import org.springframework.stereotype.Component;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/** The filter {@code Jwt}, so that both gateways can read one file. It costs less than a security filter chain. */
@Component
public class JwtGatewayFilterFactory extends AbstractGatewayFilterFactory<JwtGatewayFilterFactory.Config> {
  private static final String BEARER = "Bearer ";

  public JwtGatewayFilterFactory() {
    super(Config.class);
  }

  @Override
  public GatewayFilter apply(Config config) {
    var key = new SecretKeySpec(config.secret.getBytes(StandardCharsets.UTF_8), "HmacSHA256");
    var decoder = NimbusReactiveJwtDecoder.withSecretKey(key).build();
    return (exchange, chain) -> {
      String credentials = exchange.getRequest().getHeaders().getFirst(HttpHeaders.AUTHORIZATION);
      if (credentials == null || !credentials.startsWith(BEARER)) {
        return refuse(exchange);
      }
      return Mono.defer(() -> decoder.decode(credentials.substring(BEARER.length())))
          .flatMap(token -> chain.filter(exchange))
          .onErrorResume(JwtException.class, error -> refuse(exchange));
    };
  }

  private static Mono<Void> refuse(ServerWebExchange exchange) {
    exchange.getResponse().setStatusCode(HttpStatus.UNAUTHORIZED);
    return exchange.getResponse().setComplete();
  }

  public static class Config {
    private String secret;

    public void setSecret(String secret) {
      this.secret = secret;
    }
  }
}
