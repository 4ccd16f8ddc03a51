package tidegate.interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.config.server.EnableConfigServer;

/** A Spring Cloud Config Server. The test that starts it gives it its settings. */
@SpringBootApplication
@EnableConfigServer
public class ConfigServer {
  public static void main(String[] arguments) {
    SpringApplication.run(ConfigServer.class, arguments);
  }
}
