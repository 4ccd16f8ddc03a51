// Runs the real binary, and what it talks to, on free loopback ports.
import { execFileSync, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../../../', import.meta.url));
export const TOKENS = {
  viewer: 'token-that-only-reads-0123456789',
  marketer: 'token-only-for-links-0123456789',
  billing: 'token-only-for-consumers-0123456789',
};
export const BINARY = process.env.TIDEGATE_BINARY ?? join(ROOT, 'target/debug/tidegate');

/** Below the ports that the system hands out, so that no outgoing connection takes it meanwhile. */
export async function freePort() {
  const port = randomInt(10_000, 32_000);
  const probe = createServer().listen(port, '127.0.0.1');
  const isFree = await once(probe, 'listening').then(
    () => true,
    () => false,
  );
  await new Promise((closed) => probe.close(closed));
  return isFree ? port : freePort();
}

/** Starts a program that ends with the test, and waits for it to print `ready`. `options.killSignal` ends it. */
export async function launch(test, [program, ...args], options, ready) {
  const child = spawn(program, args, options);
  const exited = once(child, 'exit');
  const stop = () => {
    child.kill(options.killSignal ?? 'SIGKILL');
    return exited;
  };
  test.after(stop);
  let output = '';
  await new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (chunk) => (output += chunk).includes(ready) && resolve());
    }
    exited.then(() => reject(new Error(`${program} ended:\n${output}`)), reject);
  });
  return { stop, pid: child.pid, output: () => output };
}

export async function startRedis(test) {
  const port = await freePort();
  const command = ['redis-server', '--bind', '127.0.0.1', '--port', String(port), '--save', ''];
  return { port, ...(await launch(test, command, { cwd: tmpdir() }, 'Ready to accept')) };
}

export async function startBackend(test, answer = (_, response) => response.end('ok')) {
  const server = createServer(answer).listen(0, '127.0.0.1');
  await once(server, 'listening');
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** With no `settings` it runs the file that `tidegate init` writes. */
export async function startGateway(test, settings) {
  const cwd = mkdtempSync(join(tmpdir(), 'tidegate-'));
  const [port, adminPort] = [await freePort(), await freePort()];
  const options = { cwd, env: { PATH: process.env.PATH, PORT: port, ADMIN_PORT: adminPort } };
  const [url, admin] = [port, adminPort].map((number) => `http://127.0.0.1:${number}`);
  const cli = (...args) => execFileSync(BINARY, args, { ...options, encoding: 'utf8', stdio: 'pipe' });
  const tokens = {
    viewer: { token: TOKENS.viewer, access: 'read-only' },
    marketer: { token: TOKENS.marketer, access: 'links' },
    billing: { token: TOKENS.billing, access: 'consumers' },
  };
  const configure = (own) => {
    const all = {
      server: { address: '127.0.0.1', port, 'trusted-proxies': ['127.0.0.1/32'] },
      admin: { port: adminPort, tokens },
      ...own,
    };
    writeFileSync(join(cwd, 'gateway.yaml'), JSON.stringify(all, null, 2));
  };
  if (settings) configure(settings);
  else cli('init');
  const running = await launch(test, [BINARY, 'run'], options, 'serving ');
  test.after(() => running.stop().then(() => rmSync(cwd, { recursive: true })));
  const token = readFileSync(join(cwd, 'data/admin-token'), 'utf8').trim();

  async function visit(path, headers) {
    const response = await fetch(url + path, {
      headers: { 'User-Agent': 'curl/8.14.1', ...headers },
      redirect: 'manual',
    });
    await response.arrayBuffer();
    return response;
  }

  async function statuses(count, path, headers) {
    const seen = [];
    while (seen.length < count) seen.push((await visit(path, headers)).status);
    return seen;
  }

  async function api(method, call, body) {
    const headers = { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' };
    const response = await fetch(`${admin}/api/${call}`, { method, headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  return { ...running, url, admin, token, cli, configure, visit, statuses, api };
}

/** A route for `/ID/**`, which answers by itself unless it has a `uri`. */
export const route = (id, filters = [], uri) => ({
  id,
  uri: uri ?? 'no://op',
  predicates: [`Path=/${id}/**`],
  filters: uri ? filters : [...filters, { name: 'Respond', args: { body: 'ok' } }],
});

/** Far from midnight, so that no test sees the day change. */
const timezone = Math.abs(new Date().getUTCHours() - 12) < 6 ? 'UTC' : 'Etc/GMT-12';

export const LINKS = {
  shortlinks: { 'base-url': 'https://go.example.com/s/', timezone },
  routes: [{ id: 'links', uri: 'shortlink://redirect', predicates: ['Path=/s/{code}'] }],
};
