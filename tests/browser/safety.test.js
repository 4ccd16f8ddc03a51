import assert from 'node:assert/strict';
import { card, fill, goTo, openDashboard, press, row, shows, signIn } from './support/browser.js';
import { LINKS, route, startGateway, TOKENS } from './support/gateway.js';
import { scenario } from './support/scenario.js';

const HOSTILE = `"><img src=x onerror=alert(1)>`;

scenario('the token is asked for, kept only for the tab, and forgotten', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const page = await openDashboard(test, gateway, 'routes', { token: 'wrong', failures: /401/ });
  const stored = () => page.evaluate(() => [Object.values(sessionStorage), localStorage.length, document.cookie]);
  await shows(page.getByRole('alert'), 'does not know this token');
  await signIn(page, gateway.token);
  await card(page, 'Explain a URL').waitFor();
  await page.reload();
  await card(page, 'Explain a URL').waitFor();
  assert.deepEqual(await stored(), [[gateway.token], 0, '']);
  await press(page, 'Sign out');
  assert.deepEqual(await stored(), [[], 0, '']);

  await signIn(page, TOKENS.viewer);
  await card(page, 'Explain a URL').waitFor();
  gateway.configure({ ...LINKS, admin: { port: Number(new URL(gateway.admin).port) } });
  await shows(page.getByRole('alert'), 'does not know this token');
  assert.deepEqual(await stored(), [[], 0, '']);
});

scenario('a named token is offered only what it may do', async (test) => {
  const gateway = await startGateway(test, {
    ...LINKS,
    routes: [...LINKS.routes, route('scarce', ['TokenBucket=1/h', 'CircuitBreaker'])],
  });
  await gateway.api('POST', 'shorten', { longUrl: 'https://example.com/', customCode: 'demo' });
  await gateway.api('POST', 'bans', { key: '203.0.113.9', duration: '1h' });
  await gateway.statuses(2, '/scarce');
  const page = await openDashboard(test, gateway, 'protection', { token: TOKENS.viewer });
  const buttons = () => page.getByRole('main').getByRole('button').allInnerTexts();
  await shows(page.getByRole('main'), '203.0.113.9', '127.0.0.1', 'Recent calls', 'Address, API key');
  assert.deepEqual(await buttons(), ['Look up', 'Look up']);
  await goTo(page, 'Links');
  await row(page, 'demo').waitFor();
  assert.deepEqual(await buttons(), ['Export', 'Copy', 'QR code']);

  await goTo(page, 'Routes');
  await press(page, 'Sign out');
  await signIn(page, TOKENS.marketer);
  await row(page, 'demo').waitFor();
  assert.deepEqual(await page.getByRole('navigation').getByRole('link').allInnerTexts(), ['Links']);
  assert.deepEqual(await buttons(), ['Export', 'New link', 'Copy', 'QR code', 'Edit']);
});

scenario('titles, URLs, keys and route ids stay text', async (test) => {
  const hostileRoute = { ...route('odd', ['TokenBucket=1/h']), id: HOSTILE };
  const gateway = await startGateway(test, { ...LINKS, routes: [...LINKS.routes, hostileRoute] });
  const longUrl = `https://example.com/?q='onmouseover='alert(1)`;
  await gateway.api('POST', 'shorten', {
    customCode: 'odd',
    title: HOSTILE,
    tags: [HOSTILE],
    variants: [{ name: HOSTILE, longUrl }],
  });
  await gateway.api('POST', 'bans', { key: '203.0.113.9', duration: '1h', reason: HOSTILE });
  const page = await openDashboard(test, gateway, 'routes');
  const staysText = async (locator) => {
    await shows(locator, HOSTILE);
    assert.equal(await page.locator('[onerror], [onmouseover], main img').count(), 0);
  };
  await staysText(card(page, 'Routes, in order'));
  await goTo(page, 'Protection');
  await staysText(card(page, 'Bans'));
  await fill(page, { 'Address, API key': '203.0.113.9' });
  await press(page, 'Look up');
  await staysText(card(page, 'Look up a client').getByRole('table').last());
  await goTo(page, 'Links');
  await staysText(card(page, 'All links'));

  // The API refuses such a target, but another program may write to a shared database.
  const json = { ...(await gateway.api('GET', 'links/odd')), longUrl: 'javascript:alert(1)' };
  await page.route('**/api/links/odd/', (call) => call.fulfill({ json }));
  await goTo(page, 'go.example.com/s/odd');
  await page.locator('span', { hasText: 'javascript:alert(1)' }).waitFor();
  assert.equal(await page.locator('a[href^=javascript]').count(), 0);
  await staysText(card(page, 'Variants'));
  await press(page, 'Edit');
  assert.equal(await page.getByLabel('Title').inputValue(), HOSTILE);
});
