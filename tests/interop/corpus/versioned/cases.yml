- name: version
  routes:
    - {predicates: [Version=1.1], filters: [PrefixPath=/exact]}
    - {predicates: [Version=1.3+], filters: [PrefixPath=/later]}
    - {predicates: [Path=/other, Version=2.0], filters: [PrefixPath=/two]}
  requests:
    - {send: GET /, differs: [version]}
    - 'GET / | X-Version: 1.1'
    - 'GET / | X-Version: v1.1.0'
    - 'GET / | X-Version: 1.3'
    - 'GET / | X-Version: 2'
    - 'GET / | X-Version: 1.2'
    - 'GET / | X-Version: 1.4'
    - {send: 'GET / | X-Version: new', differs: [version]}
    - 'GET /?version=1.3'
