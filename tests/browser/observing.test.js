// The Overview, Services and Live pages, each compared with what real requests got.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { card, fill, goTo, openDashboard, press, row, shows, submit, tile } from './support/browser.js';
import { route, startBackend, startGateway, TOKENS } from './support/gateway.js';
import { startCluster, startSentinel } from './support/redis.js';
import { scenario } from './support/scenario.js';
import { startConsul, startPostgres } from './support/servers.js';

const hostAndPort = (url) => new URL(url).host;
const saying = (test, name) => startBackend(test, (_, response) => response.setHeader('X-Name', name).end());

/** The backends that a few requests reach. */
async function servedBy(gateway) {
  const names = new Set();
  for (let turn = 0; turn < 4; turn++) names.add((await gateway.visit('/users')).headers.get('X-Name'));
  return [...names].sort().join('');
}

/** The first duration in an element's text, in milliseconds. */
async function millisecondsIn(locator) {
  const [, value, unit] = (await locator.innerText()).match(/([\d.]+) (m?s)\b/);
  return unit === 's' ? value * 1000 : Number(value);
}

const FAULTS = {
  connection_reset: (response) => response.socket.resetAndDestroy(),
  response_timeout: () => {},
  bad_response: (response) => response.socket.end('garbage\r\n\r\n'),
  body_cut: (response) => response.socket.end('HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nabc'),
  error: (response) => response.writeHead(500).end(),
};

scenario('a failing instance is named with each cause, found among the failures, and drained', async (test) => {
  const bad = await startBackend(test, (request, response) => (FAULTS[request.url.slice(7)] ?? FAULTS.error)(response));
  const good = [await saying(test, 'a'), await saying(test, 'b')];
  const gateway = await startGateway(test, {
    httpclient: { 'response-timeout': '2s' },
    services: { users: { instances: [good[0], bad, good[1]], health: { failures: 100 } } },
    routes: [route('users', [], 'lb://users')],
  });
  const page = await openDashboard(test, gateway, 'services', { failures: /400/ });
  await shows(card(page, 'users'), 'Unconfirmed 3');

  const got = [];
  for (const fault of Object.keys(FAULTS)) {
    const visit = () =>
      gateway.visit(`/users/${fault}`).then(
        ({ status }) => status,
        () => 'cut',
      );
    got.push(...[await visit(), await visit(), await visit()].filter((status) => status !== 200));
  }
  assert.deepEqual(got, [502, 504, 502, 'cut', 500]);
  const causes = ['connection_reset', 'response_timeout', 'bad_response', 'body_cut'];
  await shows(row(page, bad), 'Failing', '5xx 1', ...causes.map((cause) => `${cause} 1`));
  await shows(row(page, good[0]), 'Healthy', 'None');

  await row(page, bad).getByRole('link').click();
  const failures = card(page, 'Latest failures');
  for (const cause of causes) await shows(row(failures, `/users/${cause}`), bad, new RegExp(`${cause}[^]*${cause}`));
  await shows(row(failures, '/users/error'), 'upstream answered 500');
  assert.equal(await row(failures, bad).count(), got.length);

  await fill(page, { Status: 'five' });
  await press(page, 'Apply');
  await shows(page.getByRole('alert'), 'Status: Write statuses such as 502');
  await fill(page, { Status: '2xx', Instance: '' });
  await press(page, 'Apply');
  await row(failures, '/users/error').waitFor({ state: 'detached' });
  const live = card(page, 'Live requests');
  await page.waitForResponse(/api\/tail\?status=2xx/);
  const served = (await gateway.statuses(3, '/users/%3Cb%3Elive')).filter((status) => status === 200);
  await shows(live, `Seen while you watched: ${served.length}.`, '/users/%3Cb%3Elive', good[0], good[1]);
  assert.equal(await row(live, bad).count(), 0);

  await goTo(page, 'Overview');
  await shows(tile(page, 'Requests'), '18 since the start');
  await shows(tile(page, 'Errors'), '6 since the start');

  await goTo(page, 'Services');
  await press(page, `Drain: ${hostAndPort(bad)}`);
  await submit(page, 'Drain');
  await shows(page.getByRole('status'), 'is drained', 'shares no Redis or database');
  await shows(row(page, bad), 'Drained', 'By admin');
  assert.deepEqual(await gateway.statuses(6, '/users'), Array(6).fill(200));

  const viewer = await openDashboard(test, gateway, 'services', { token: TOKENS.viewer });
  await shows(row(viewer, bad), 'Drained');
  assert.equal(await card(viewer, 'users').getByRole('button').count(), 0);
});

scenario('latency is what requests took, and totals outlive a renamed route', async (test) => {
  const slow = await startBackend(test, (_, response) => sleep(2600).then(() => response.end()));
  const services = { users: { instances: [slow] } };
  const gateway = await startGateway(test, { services, routes: [route('users', [], 'lb://users')] });
  const page = await openDashboard(test, gateway, 'overview');
  await shows(tile(page, 'Requests'), '0 since the start');
  await gateway.visit('/users');
  await shows(tile(page, 'Latency, p95'), /\d s/);
  const { durationMs, upstreamMs } = JSON.parse(gateway.output().match(/{"time.*/)[0]);
  const assertClose = (shown, real) => assert.ok(Math.abs(shown / real - 1) < 0.1, `${shown} ms for ${real} ms`);
  assert.ok(upstreamMs >= 2590);
  assertClose(await millisecondsIn(tile(page, 'Latency, p95')), durationMs);

  gateway.configure({ services, routes: [route('renamed', [], 'lb://users')] });
  await shows(card(page, 'Last reload'), 'Applied');
  await shows(tile(page, 'Requests'), '1 since the start');
  await goTo(page, 'Services');
  assertClose(await millisecondsIn(row(page, slow)), upstreamMs);
});

scenario('a fleet on PostgreSQL drains an instance from Consul, and says what an outage hides', async (test) => {
  const [postgres, consul] = await Promise.all([startPostgres(test), startConsul(test)]);
  const [a, b] = [await saying(test, 'a'), await saying(test, 'b')];
  await Promise.all([a, b].map((url) => consul.register('users', url)));
  const settings = { database: postgres.url, spring: consul.settings, routes: [route('users', [], 'lb://users')] };
  const gateway = await startGateway(test, settings);
  const other = await startGateway(test, settings);
  const page = await openDashboard(test, gateway, 'overview', { failures: /503/ });
  await shows(card(page, 'Database'), 'Connected');
  await shows(card(page, 'Fleet'), 'This gateway', 'Different configuration');

  await goTo(page, 'Services');
  await shows(card(page, 'users'), 'consul', a, b);
  await press(page, `Drain: ${hostAndPort(a)}`);
  await submit(page, 'Drain');
  await shows(page.getByRole('status'), 'confirmed it: 2 of 2');
  assert.deepEqual([await servedBy(gateway), await servedBy(other)], ['b', 'b']);
  await press(page, `Drain: ${hostAndPort(b)}`);
  await shows(page.getByRole('dialog'), 'the last instance', '503');
  await page.keyboard.press('Escape');

  await consul.deregister('users', a);
  await shows(card(page, 'Drained, and no longer listed'), hostAndPort(a));
  await consul.register('users', a);
  await shows(row(card(page, 'users'), a), 'Drained');
  assert.equal(await servedBy(gateway), 'b');

  await postgres.stop();
  await shows(page.getByRole('alert'), 'The database is unavailable');
  await press(page, `Put back: ${hostAndPort(a)}`);
  await shows(page.getByRole('dialog'), 'The list of the others cannot be read', 'The database could not take it');
  assert.deepEqual([await servedBy(gateway), await servedBy(other)], ['ab', 'b']);
  await page.keyboard.press('Escape');
  await consul.stop();
  await shows(card(page, 'users'), 'Asking consul fails', a, b);
  await goTo(page, 'Overview');
  await shows(card(page, 'Database'), 'Unavailable', 'nothing can be stored');
  await shows(card(page, 'Fleet'), 'There may be others');
  await postgres.start();
  while ((await servedBy(other)) !== 'ab') await sleep(100);
});

async function drainThrough(test, redis) {
  const [a, b] = [await saying(test, 'a'), await saying(test, 'b')];
  const services = { users: { instances: [a, b] } };
  const settings = { redis: redis.settings, services, routes: [route('users', [], 'lb://users')] };
  const [gateway, other] = [await startGateway(test, settings), await startGateway(test, settings)];
  const page = await openDashboard(test, gateway, 'services');
  await press(page, `Drain: ${hostAndPort(a)}`);
  await submit(page, 'Drain');
  await shows(page.getByRole('status'), 'confirmed it: 2 of 2');
  assert.equal(await servedBy(other), 'b');

  await redis.stop();
  await press(page, `Put back: ${hostAndPort(a)}`);
  await shows(page.getByRole('dialog'), 'Redis could not take it');
  assert.deepEqual([await servedBy(gateway), await servedBy(other)], ['ab', 'b']);
}

scenario('a drain reaches a fleet on a Cluster and on Sentinel, and the page says when it cannot', async (test) => {
  const servers = await Promise.all([startCluster(test), startSentinel(test)]);
  await Promise.all(servers.map((redis) => drainThrough(test, redis)));
});

scenario('many instances are paged with the worst first, and can be searched', async (test) => {
  const bad = await startBackend(test, (_, response) => response.writeHead(500).end());
  const idle = Array.from({ length: 60 }, (_, index) => ({ uri: `http://127.0.0.1:${index + 1}`, weight: 0 }));
  const services = { users: { instances: [...idle, bad] } };
  const gateway = await startGateway(test, { services, routes: [route('users', [], 'lb://users')] });
  const page = await openDashboard(test, gateway, 'services');
  await shows(card(page, 'users'), '1–25 of 61');
  assert.equal((await gateway.visit('/users')).status, 500);
  await shows(card(page, 'users').getByRole('row').nth(1), bad, 'Failing');
  await page.getByLabel('Search services and instances').fill(hostAndPort(bad));
  await page.getByText('1–25 of 61').waitFor({ state: 'detached' });
  assert.equal(await row(page, 'http://').count(), 1);
});
