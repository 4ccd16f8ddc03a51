<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>tidegate</groupId>
    <artifactId>servers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>config-server</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.springframework.cloud</groupId>
      <artifactId>spring-cloud-config-server</artifactId>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/../../../../target/config-server</directory>
  </build>
</project>
