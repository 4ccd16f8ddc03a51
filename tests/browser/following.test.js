// What every page has in common: it follows the gateway, and says when it cannot.
import assert from 'node:assert/strict';
import { card, openDashboard, press, row, shows } from './support/browser.js';
import { route, startGateway, TOKENS } from './support/gateway.js';
import { scenario } from './support/scenario.js';

const routes = (count) => Array.from({ length: count }, (_, index) => route(`route${index}`));

scenario('a list that shrinks goes back to its last page, and routes are found by a filter', async (test) => {
  const limited = route('scarce', ['TokenBucket=1/s']);
  const gateway = await startGateway(test, { routes: [...routes(59), limited] });
  const page = await openDashboard(test, gateway, 'routes');
  const list = card(page, 'Routes, in order');
  await press(list, 'Next');
  await shows(list, '51–60 of 60');

  gateway.configure({ routes: [...routes(3), limited] });
  await row(list, 'route0').waitFor();
  assert.equal(await row(list, 'Path=').count(), 4);

  await page.getByLabel('Search routes').fill('tokenbucket');
  await row(list, 'route0').waitFor({ state: 'detached' });
  assert.deepEqual(await row(list, 'Path=').locator('b').allInnerTexts(), ['scarce']);
});

scenario('a frozen gateway does not look live', async (test) => {
  const gateway = await startGateway(test, { routes: routes(1) });
  const page = await openDashboard(test, gateway, 'routes');
  await row(page, 'route0').waitFor();
  process.kill(gateway.pid, 'SIGSTOP');
  const warning = card(page, 'Routes, in order').getByRole('alert');
  await shows(warning, 'The gateway is slow to answer.', /What you see is from \d\d:\d\d:\d\d/);
  process.kill(gateway.pid, 'SIGCONT');
  await warning.waitFor({ state: 'detached' });
});

scenario('a token that is lowered to read-only loses its buttons', async (test) => {
  const withAccess = (gateway, access) => ({
    admin: { port: Number(new URL(gateway.admin).port), tokens: { viewer: { token: TOKENS.viewer, access } } },
    routes: routes(1),
  });
  const gateway = await startGateway(test, { routes: routes(1) });
  const page = await openDashboard(test, gateway, 'overview', { token: TOKENS.viewer });
  const reload = page.getByRole('button', { name: 'Reload', exact: true });
  await shows(page.getByRole('banner'), 'Read-only');
  gateway.configure(withAccess(gateway, 'full'));
  await reload.waitFor();
  gateway.configure(withAccess(gateway, 'read-only'));
  await reload.waitFor({ state: 'detached' });
  await shows(page.getByRole('banner'), 'Read-only');
});

scenario('twelve errors of a reload can be read on a phone', async (test) => {
  const gateway = await startGateway(test, { routes: routes(1) });
  const viewport = { width: 360, height: 740 };
  const page = await openDashboard(test, gateway, 'overview', { viewport, failures: /4\d\d/ });
  gateway.configure({ routes: routes(12).map(({ id }) => route(id, [`Mistake${id}`])) });
  await press(page, 'Reload');
  const dialog = page.getByRole('dialog');
  await shows(dialog, 'Mistakeroute0', 'Mistakeroute11');
  assert.ok(await dialog.evaluate((element) => element.scrollWidth <= element.clientWidth));
  await press(dialog, 'Close');
  await dialog.waitFor({ state: 'detached' });
});

scenario('a chart draws a value that has no neighbours', async (test) => {
  const gateway = await startGateway(test, { routes: routes(1) });
  const page = await openDashboard(test, gateway, 'overview');
  await page.locator('line-chart').first().waitFor();
  // Five minutes of readings, of which one has a latency.
  await page.evaluate(() => {
    const times = Array.from({ length: 150 }, (_, index) => 1_800_000_000 + 2 * index);
    const values = times.map((_, index) => (index === 70 ? 3 : null));
    const chart = { title: 'burst', times, series: [{ label: 'p95', colour: 'red', values }] };
    document.body.append(Object.assign(document.createElement('line-chart'), { id: 'burst', chart }));
  });
  await page.waitForFunction(() => {
    const canvas = document.querySelector('#burst canvas');
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return data.some((red, at) => at % 4 === 0 && data[at + 3] === 255 && red > data[at + 1] + 80);
  });
});
