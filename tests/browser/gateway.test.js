import assert from 'node:assert/strict';
import { card, fill, goTo, openDashboard, press, row, shows, submit, tile } from './support/browser.js';
import { freePort, route, startBackend, startGateway, startRedis } from './support/gateway.js';
import { scenario } from './support/scenario.js';

scenario('the overview follows traffic, the fleet, a failed reload and an outage of Redis', async (test) => {
  const redis = await startRedis(test);
  const settings = {
    redis: { host: '127.0.0.1', port: redis.port },
    routes: [route('broken', [], `http://127.0.0.1:${await freePort()}`)],
  };
  const gateway = await startGateway(test, settings);
  await startGateway(test, settings);
  const page = await openDashboard(test, gateway, 'overview', { failures: /503/ });
  await shows(card(page, 'Redis'), 'Connected');
  await gateway.statuses(4, '/broken');
  await shows(tile(page, 'Errors'), '4 since the start', /Errors\s*(?!0\/s)[\d.]+\/s/);
  await shows(tile(page, 'Latency, p95'), /\d m?s/);
  await shows(card(page, 'Fleet'), 'This gateway', 'Different configuration');

  await press(page, 'Reload');
  await shows(card(page, 'Last reload'), 'Applied');
  gateway.configure({ ...settings, routes: [route('typo', ['TokenBuckit=1/s'])] });
  await shows(page.getByRole('alert'), 'The last reload failed', 'TokenBuckit');
  await redis.stop();
  await shows(card(page, 'Redis'), 'Unavailable', 'its share of each limit');
  await shows(card(page, 'Fleet'), 'There may be others');
  assert.equal(await row(page, 'Different configuration').count(), 0);
});

scenario('routes show their filters in order, and page, search and explain', async (test) => {
  const orders = route('orders', ['StripPrefix=1', 'TokenBucket=9/h'], await startBackend(test));
  const fillers = Array.from({ length: 50 }, (_, index) => route(`filler${index}`));
  const gateway = await startGateway(test, { routes: [route('first'), orders, ...fillers] });
  await gateway.statuses(12, '/orders/1');
  const page = await openDashboard(test, gateway, 'routes');
  await shows(row(page, 'orders'), 'Path=/orders/**', /StripPrefix[^]*TokenBucket/);
  assert.match(
    (await row(page, 'orders').getByRole('cell').allInnerTexts()).slice(3, 6).join('|'),
    /^12\s[^|]*\|3\|0$/,
  );

  await press(page, 'Next');
  await row(page, 'filler49').waitFor();
  await page.getByLabel('Search routes').fill('nowhere');
  await page.getByText('Nothing matches').waitFor();

  await page.getByText('Headers and client address').click();
  await fill(page, {
    'URL or path': '/orders/7?page=2',
    'Headers, one a line': 'X-Tenant: acme',
    'Client address': '192.0.2.1',
  });
  await press(page, 'Explain');
  await shows(
    card(page, 'Explain a URL'),
    'first: Path=/first/** does not match',
    `GET ${orders.uri}/7?page=2`,
    'x-tenant: acme',
  );
  await fill(page, { 'URL or path': '/nowhere' });
  await press(page, 'Explain');
  await shows(card(page, 'Explain a URL'), 'No route matches', '404');
});

scenario('a bucket is reset, a client banned and a breaker held', async (test) => {
  const guarded = route('guarded', ['CircuitBreaker'], await startBackend(test));
  const gateway = await startGateway(test, { routes: [guarded, route('scarce', ['TokenBucket=2/h'])] });
  const status = async (path) => (await gateway.visit(path)).status;
  await gateway.statuses(3, '/scarce');
  const page = await openDashboard(test, gateway, 'protection');

  await press(page, 'Look up: 127.0.0.1');
  await shows(card(page, 'Look up a client'), '0 of 2');
  await press(page, 'Reset: scarce:TokenBucket 127.0.0.1');
  await shows(card(page, 'Look up a client'), '2 of 2');
  assert.equal(await status('/scarce'), 200);

  await press(page, 'Ban: 127.0.0.1');
  await submit(page, 'Ban', { Reason: 'scraping' });
  await shows(row(card(page, 'Bans'), '127.0.0.1'), 'scraping');
  assert.notEqual(await status('/guarded'), 200);
  await press(card(page, 'Bans'), 'Lift: 127.0.0.1');
  await shows(card(page, 'Bans'), 'Nobody is banned');

  await press(page, 'Hold open: guarded');
  await submit(page, 'Hold open');
  await shows(card(page, 'Circuit breakers'), /Open\s+Held/);
  assert.equal(await status('/guarded'), 503);
  await press(page, 'Reset: guarded');
  await shows(card(page, 'Circuit breakers'), /Closed/);
  assert.equal(await status('/guarded'), 200);
});

scenario('the adaptive limit is plotted, and services show health and the load on shards', async (test) => {
  const [alive, dead] = [await startBackend(test), `http://127.0.0.1:${await freePort()}`];
  const shards = [
    { service: 'east', range: '..100' },
    { service: 'west', range: '100..' },
  ];
  const gateway = await startGateway(test, {
    services: {
      users: { instances: [alive, dead], health: { ejection: '60s' } },
      tenants: { key: 'query:id', sharding: 'range', shards },
      east: { instances: [alive] },
      west: { instances: [alive] },
    },
    routes: [
      route('users', [{ name: 'AdaptiveLimit', args: { ceiling: 40 } }], 'lb://users'),
      route('tenants', [], 'lb://tenants'),
    ],
  });
  await Promise.all([
    gateway.statuses(4, '/users'),
    gateway.statuses(3, '/tenants?id=1'),
    gateway.visit('/tenants?id=200'),
  ]);
  const page = await openDashboard(test, gateway, 'protection');
  await page.getByRole('img', { name: /Chart: users.*Limit 40/ }).waitFor();

  await goTo(page, 'Services');
  await shows(row(card(page, 'tenants'), 'east'), '75%');
  await shows(row(card(page, 'tenants'), 'west'), '25%');
  await shows(row(card(page, 'users'), dead), 'Ejected');
  await press(page, 'End ejections: users');
  await shows(row(card(page, 'users'), dead), /Failing|Unconfirmed/);
});
