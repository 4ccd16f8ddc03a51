<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>tidegate</groupId>
    <artifactId>servers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>authorization-server</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-security-oauth2-authorization-server</artifactId>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/../../../../target/authorization-server</directory>
  </build>
</project>
