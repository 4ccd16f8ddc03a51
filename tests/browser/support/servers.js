// Real PostgreSQL and Consul servers, on free loopback ports.
import { execFileSync } from 'node:child_process';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort, launch, ROOT } from './gateway.js';

const POSTGRES_VERSIONS = '/usr/lib/postgresql';
const NOBODY = 65534;

/** Debian keeps them out of the path. */
function postgresProgram(name) {
  const versions = existsSync(POSTGRES_VERSIONS) ? readdirSync(POSTGRES_VERSIONS) : [];
  const newestFirst = versions.sort((a, b) => b - a).map((version) => join(POSTGRES_VERSIONS, version, 'bin', name));
  return newestFirst.find((path) => existsSync(path)) ?? name;
}

/** `url` is for a gateway's `database`. After `stop()`, `start()` brings the same data back on the same port. */
export async function startPostgres(test) {
  const cwd = mkdtempSync(join(tmpdir(), 'tidegate-postgres-'));
  test.after(() => rmSync(cwd, { recursive: true }));
  // It does not run as root.
  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  if (user.uid) chownSync(cwd, NOBODY, NOBODY);
  const options = { cwd, ...user, env: { PATH: process.env.PATH, LC_ALL: 'C' } };
  const setup = ['-D', 'data', '-U', 'root', '-A', 'trust', '-E', 'UTF8', '--no-sync'];
  execFileSync(postgresProgram('initdb'), setup, { ...options, stdio: 'pipe' });

  const port = await freePort();
  const command = [postgresProgram('postgres'), '-D', 'data', '-h', '127.0.0.1', '-p', String(port), '-k', '', '-F'];
  let running;
  async function start() {
    // Unlike SIGKILL, this ends its child processes too.
    running = await launch(test, command, { ...options, killSignal: 'SIGQUIT' }, 'ready to accept connections');
  }
  await start();
  return { port, url: `postgres://root@127.0.0.1:${port}/postgres`, start, stop: () => running.stop() };
}

/** `settings` go under a gateway's `spring`. */
export async function startConsul(test) {
  const [port, server, serf] = [await freePort(), await freePort(), await freePort()];
  const ports = `http = ${port}, server = ${server}, serf_lan = ${serf}, serf_wan = -1, dns = -1, grpc = -1`;
  const config = `ports { ${ports} } disable_update_check = true`;
  const command = [join(ROOT, 'target/registries/bin/consul'), 'agent', '-dev', '-bind=127.0.0.1', '-hcl', config];
  const running = await launch(test, command, { cwd: tmpdir() }, 'Synced node info');

  async function put(call, body) {
    const url = `http://127.0.0.1:${port}/v1/agent/service/${call}`;
    const response = await fetch(url, { method: 'PUT', body: JSON.stringify(body) });
    if (!response.ok) throw new Error(await response.text());
  }
  const portOf = (url) => Number(new URL(url).port);
  return {
    ...running,
    settings: { cloud: { consul: { host: '127.0.0.1', port } } },
    register: (name, url) =>
      put('register', { ID: `${name}-${portOf(url)}`, Name: name, Address: '127.0.0.1', Port: portOf(url) }),
    deregister: (name, url) => put(`deregister/${name}-${portOf(url)}`),
  };
}
