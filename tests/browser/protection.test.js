// The Protection page and Explain, each compared with what real requests get.
import assert from 'node:assert/strict';
import { setTimeout as pause } from 'node:timers/promises';
import { card, fill, goTo, openDashboard, press, row, shows, submit } from './support/browser.js';
import { LINKS, route, startBackend, startGateway } from './support/gateway.js';
import { startCluster, startSentinel } from './support/redis.js';
import { scenario } from './support/scenario.js';

const KEY = 'a-key-that-leaked';
const API_KEY = { name: 'ApiKey', args: { keys: [{ name: 'ann', key: KEY, plan: 'pro' }] } };
const QUOTA = { name: 'Quota', args: { limit: 1, period: 'month', by: 'claim:plan', overrides: { pro: 100 } } };
const STACKED = route('api', [API_KEY, QUOTA, 'SlidingWindow=2, 1h']);
const ANN = { 'X-Api-Key': KEY, 'X-Forwarded-For': '203.0.113.9' };

const client = (page) => card(page, 'Look up a client');
const toast = (page) => page.locator('.toast');

async function lookUp(page, text) {
  await fill(client(page), { 'Address, API key': text });
  await press(client(page), 'Look up');
}

async function until(isSo) {
  while (!(await isSo())) await pause(50);
}

for (const [name, start] of Object.entries({ 'a Cluster': startCluster, Sentinel: startSentinel })) {
  scenario(
    `with ${name}, a client that another gateway refuses is found and let through, until Redis goes`,
    async (test) => {
      const redis = await start(test);
      const settings = { redis: redis.settings, routes: [STACKED] };
      const [serving, asked] = [await startGateway(test, settings), await startGateway(test, settings)];
      assert.deepEqual(await serving.statuses(3, '/api', ANN), [200, 200, 429]);
      const id = (await serving.visit('/api', ANN)).headers.get('x-request-id');
      await until(async () => (await asked.api('POST', 'clients/lookup', { client: id })).refusals.length);
      const page = await openDashboard(test, asked, 'protection');
      page.on('request', (request) => assert.ok(!request.url().includes(KEY)));

      const ways = { 'its API key': KEY, 'its address': '203.0.113.9', 'a refused request': id, 'its name': 'ann' };
      for (const [way, text] of Object.entries(ways)) {
        await lookUp(page, text);
        await shows(client(page), `found by ${way}`, 'Refused by api:SlidingWindow', 'Refusals by minute');
        await shows(row(client(page), 'api:SlidingWindow'), '0 of 2', 'Refusing', 'Since', 'Until');
        await shows(row(client(page), 'api:Quota'), '98 of 100', 'Plan: pro', 'Has room');
      }
      await press(page, 'Reset: api:SlidingWindow principal:ann');
      await shows(client(page), 'No limit or ban refuses it', '2 of 2', '98 of 100');
      await until(async () => (await serving.visit('/api', ANN)).status === 200);

      await redis.stop();
      await until(async () => !(await asked.api('GET', 'overview')).redis.up);
      await page.reload();
      await lookUp(page, 'ann');
      await shows(client(page), 'Redis is down', 'the rest is not known');
      await shows(row(client(page), 'api:Quota'), 'Not known', 'this gateway’s share');
      assert.equal(await client(page).locator('.gauge').count(), 0);
      await shows(card(page, 'Most refused clients'), 'Redis is down', 'no refusals of its own');
      await shows(card(page, 'Bans'), 'Redis is down');
    },
  );
}

scenario(
  'a reset and a ban say what is true afterwards, and bad input is named in the user’s language',
  async (test) => {
    const routes = [STACKED, route('wide', ['TokenBucket=1/h', 'Quota=1, month, route'])];
    const gateway = await startGateway(test, { routes });
    const status = async (path, headers) => (await gateway.visit(path, headers)).status;
    assert.deepEqual(await gateway.statuses(2, '/wide'), [200, 429]);
    const page = await openDashboard(test, gateway, 'protection', { failures: /40[04]/ });
    const refused = card(page, 'Most refused clients');
    await shows(row(refused, 'route'), 'All callers together');
    assert.deepEqual(await row(refused, 'route').getByRole('button').allInnerTexts(), ['Look up']);

    await lookUp(page, '127.0.0.1');
    await press(page, 'Reset: wide:TokenBucket 127.0.0.1');
    await shows(toast(page), 'still refused');
    assert.equal(await status('/wide'), 429);
    await press(page, 'Reset: wide:Quota route');
    await shows(page.getByRole('dialog'), 'for everyone');
    await submit(page, 'Reset');
    assert.equal(await status('/wide'), 200);

    gateway.configure({ routes: [...routes, route('added', ['LeakyBucket=7/s'])] });
    await gateway.api('POST', 'reload');
    await row(client(page), 'added:LeakyBucket').waitFor();

    await press(page, 'Ban a client');
    const dialog = page.getByRole('dialog');
    for (const [key, duration, problem] of [
      ['203.0.113.*', '1h', /request id: That is not an address or a network.*203\.0\.113\.0\/24/],
      ['anne', '1h', 'That matches nobody'],
      [KEY, '3600', 'with its unit'],
    ]) {
      await fill(dialog, { 'Address, network': key, 'For how long': duration });
      await press(dialog, 'Ban');
      await shows(dialog.getByRole('alert'), problem);
    }
    assert.equal(await status('/api', ANN), 200);
    await submit(page, 'Ban', { 'For how long': '24h' });
    await shows(toast(page), 'principal:ann is banned until');
    assert.equal(await status('/api', ANN), 403);

    await lookUp(page, KEY);
    await shows(client(page), 'Refused by wide:Quota (all callers), a ban');
    await press(page, 'Ban this client');
    await submit(page, 'Ban', { 'For how long': '1m' });
    await shows(toast(page), 'banned for longer already');
    await press(page, 'Ban this client');
    await submit(page, 'Ban', { 'Only in this limiter': 'api' });
    await press(client(page), 'Lift: principal:ann');
    await shows(toast(page), 'the client has another');
    assert.equal(await status('/api', ANN), 403);
    await press(client(page), 'Lift: principal:ann api');
    await shows(card(page, 'Bans'), 'Nobody is banned');
    assert.equal(await status('/api', ANN), 200);

    await lookUp(page, 'anne');
    await shows(client(page), 'That matches nobody');
    await lookUp(page, '');
    await press(page, '中文');
    await press(card(page, '查询客户端'), '查询');
    await shows(card(page, '查询客户端').getByRole('alert'), '请输入地址、API 密钥');
  },
);

scenario(
  '1,500 bans and 120 refused clients are searched and paged, and a double click lifts one ban',
  async (test) => {
    const gateway = await startGateway(test, { routes: [route('scarce', ['TokenBucket=1/h'])] });
    const from = (address) => ({ 'X-Forwarded-For': address });
    const banned = Array.from({ length: 1500 }, (_, at) => `10.${Math.floor(at / 250)}.${at % 250}.0/24`);
    for (let at = 0; at < banned.length; at += 50) {
      await Promise.all(banned.slice(at, at + 50).map((key) => gateway.api('POST', 'bans', { key, duration: '1h' })));
    }
    for (let at = 0; at < 120; at++) await gateway.statuses(2, '/scarce', from(`192.0.2.${at}`));
    const page = await openDashboard(test, gateway, 'protection');
    const [bans, refused] = [card(page, 'Bans'), card(page, 'Most refused clients')];
    await shows(bans, '1–10 of 1500');
    await shows(refused, '1–8 of 120');
    assert.ok((await page.evaluate(() => document.documentElement.scrollHeight)) < 3000);

    const [first, second] = await gateway.api('GET', 'bans?limit=2');
    await bans.getByRole('button', { name: `Lift: ${first.key}` }).dblclick({ delay: 150 });
    await shows(bans, '1–10 of 1499');
    const statusOf = async ({ key }) => (await gateway.visit('/scarce', from(key.replace('0/24', '7')))).status;
    assert.deepEqual([await statusOf(first), await statusOf(second)], [200, 403]);

    await bans.getByRole('button', { name: `Lift: ${second.key}` }).press('Enter');
    await shows(bans, '1–10 of 1498');
    assert.ok(await bans.evaluate((element) => element.contains(document.activeElement)), 'the focus is lost');

    await page.getByLabel('Search bans').fill('10.5.249.77');
    await row(bans, '10.5.249.0/24').waitFor();
    await page.getByLabel('Search refused clients').fill('192.0.2.99');
    await press(page, 'Look up: 192.0.2.99');
    await shows(client(page), 'Refused by scarce:TokenBucket');
    await lookUp(page, '10.5.249.77');
    await shows(client(page), 'Refused by a ban', '10.5.249.0/24');
  },
);

scenario('a breaker says what opened it, and Explain foretells what real requests get', async (test) => {
  const backend = await startBackend(test, (_, response) => response.writeHead(500).end());
  const breaker = { name: 'CircuitBreaker', args: { consecutiveFailures: 2, waitDurationInOpenState: '1h' } };
  const weighted = (id, weight) => ({ ...route(id), predicates: ['Path=/shop', `Weight=shop, ${weight}`] });
  const routes = [route('orders', [breaker], backend), route('hello', ['TokenBucket=1/h']), ...LINKS.routes];
  const gateway = await startGateway(test, { ...LINKS, routes: [...routes, weighted('old', 3), weighted('new', 1)] });
  await gateway.api('POST', 'shorten', { longUrl: 'https://example.com/', customCode: 'demo' });
  const page = await openDashboard(test, gateway, 'routes', { failures: /400/ });
  const box = card(page, 'Explain a URL');
  const explain = async (url, ...texts) => {
    await fill(box, { 'URL or path': url });
    await press(box, 'Explain');
    await shows(box, ...texts);
  };
  const foretell = async (path, status, headers) => {
    await explain(path, new RegExp(`The client gets\\s*${status}`));
    assert.equal((await gateway.visit(path, headers)).status, status);
  };

  await explain('orders/7', 'It depends on the upstream’s answer');
  assert.deepEqual(await gateway.statuses(2, '/orders/7'), [500, 500]);
  await foretell('/orders/7', 503);
  await foretell('/s/demo', 302);
  await foretell('/hello', 200);
  await foretell('/hello', 429);
  await explain('/shop', 'old: 75% of shop', 'new: 25% of shop');
  await gateway.api('POST', 'bans', { key: '192.0.2.0/24', duration: '1h' });
  await page.getByText('Headers and client address').click();
  await fill(box, { 'Client address': '192.0.2.1:80' });
  await explain('/hello', 'Client address: Give one IP address');
  await fill(box, { 'Client address': '192.0.2.1' });
  await foretell('/hello', 403, { 'X-Forwarded-For': '192.0.2.1' });
  await shows(box, 'Answered before any route is tried');

  await goTo(page, 'Protection');
  const orders = row(card(page, 'Circuit breakers'), 'orders');
  await shows(orders, /Opened .*: 2 calls in a row failed; the last failure was status 500/, 'Tries again after');
  assert.deepEqual((await orders.getByRole('cell').allInnerTexts()).slice(2, 5), ['–', '–', '–']);
});

scenario('the page says that calls are shed, and that a breaker waits for a trial call', async (test) => {
  const silent = await startBackend(test, () => {});
  const adaptive = { name: 'AdaptiveLimit', args: { 'cpu-threshold': '100%', 'memory-threshold': '100%' } };
  const breaker = { name: 'CircuitBreaker', args: { consecutiveFailures: 1, waitDurationInOpenState: '1s' } };
  const hanging = (id, filter) => ({ ...route(id, [filter], silent), metadata: { 'response-timeout': 200 } });
  const gateway = await startGateway(test, { routes: [hanging('slow', adaptive), hanging('orders', breaker)] });
  assert.equal((await gateway.visit('/orders')).status, 504);
  const page = await openDashboard(test, gateway, 'protection');
  const limits = card(page, 'Adaptive limits');
  await shows(limits, 'slow');
  assert.doesNotMatch(await limits.innerText(), /Shedding/);

  const statuses = new Set();
  await until(async () => {
    for (let at = 0; at < 3; at++) gateway.visit('/slow').then(({ status }) => statuses.add(status), Boolean);
    return statuses.has(503) && /Shedding/.test(await limits.innerText());
  });
  await shows(row(card(page, 'Circuit breakers'), 'orders'), 'trial');
  assert.equal((await gateway.visit('/orders')).status, 504);
});
