// Redis as a Cluster and behind Sentinel. Each gives a gateway's `redis` section, and can be stopped.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { freePort, launch, startRedis } from './gateway.js';

/** A busy test machine must not be taken for an outage. */
const timeout = '10s';

const call = (port, words) =>
  execFileSync('redis-cli', ['-p', String(port), ...words.split(' ')], { encoding: 'utf8' });

async function startWith(test, lines, flags, ready) {
  const cwd = mkdtempSync(join(tmpdir(), 'tidegate-redis-'));
  test.after(() => rmSync(cwd, { recursive: true }));
  const port = await freePort();
  writeFileSync(join(cwd, 'redis.conf'), [`port ${port}`, 'bind 127.0.0.1', ...lines].join('\n'));
  return { port, ...(await launch(test, ['redis-server', 'redis.conf', ...flags], { cwd }, ready)) };
}

export async function startCluster(test) {
  const nodes = [];
  for (const slots of ['0 8191', '8192 16383']) {
    const bus = await freePort();
    const node = await startWith(
      test,
      ['save ""', 'cluster-enabled yes', `cluster-port ${bus}`],
      [],
      'Ready to accept',
    );
    call(node.port, `CLUSTER ADDSLOTSRANGE ${slots}`);
    for (const other of nodes) call(other.port, `CLUSTER MEET 127.0.0.1 ${node.port} ${bus}`);
    nodes.push(node);
  }
  while (!nodes.every(({ port }) => call(port, 'CLUSTER INFO').includes('cluster_state:ok'))) await pause(50);
  return {
    settings: { cluster: { nodes: nodes.map(({ port }) => `127.0.0.1:${port}`) }, timeout },
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}

export async function startSentinel(test) {
  const master = await startRedis(test);
  const { port } = await startWith(
    test,
    [`sentinel monitor main 127.0.0.1 ${master.port} 1`],
    ['--sentinel'],
    '+monitor',
  );
  return { settings: { sentinel: { master: 'main', nodes: [`127.0.0.1:${port}`] }, timeout }, stop: master.stop };
}
