import assert from 'node:assert/strict';
import { card, goTo, openDashboard, press, row, shows, showsFigure, tile } from './support/browser.js';
import { startGateway } from './support/gateway.js';
import { scenario } from './support/scenario.js';

scenario('the README leads from init to a limited route, a short link and its chart', async (test) => {
  const gateway = await startGateway(test);
  assert.deepEqual(await gateway.statuses(6, '/hello'), [200, 200, 200, 200, 200, 429]);
  const shortUrl = gateway.cli('links', 'add', 'https://example.com/', '--code', 'demo').trim();
  assert.equal((await gateway.visit(new URL(shortUrl).pathname)).status, 302);
  assert.match(gateway.cli('links', 'stats', 'demo'), /\b1\b/);
  assert.ok(gateway.output().includes(gateway.admin) && !gateway.output().includes(gateway.token));

  const page = await openDashboard(test, gateway, '', { failures: /409/ });
  await shows(tile(page, 'Requests'), '7 since the start');
  await shows(tile(page, 'Refusals'), '1 since the start');
  await goTo(page, 'Protection');
  await shows(row(card(page, 'Most refused clients'), '127.0.0.1'), 'hello');

  await goTo(page, 'Links');
  await goTo(page, shortUrl.replace('http://', ''));
  await showsFigure(page, 'Visits (PV)', 1);
  await page.getByRole('img', { name: /^Chart: Visits by day/ }).waitFor();
  await page.waitForFunction(() => {
    const canvas = document.querySelector('canvas');
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    const isViolet = (red, at) => at % 4 === 0 && data[at + 2] > red + 60 && data[at + 3] === 255;
    return data.some(isViolet);
  });
  await page.getByText('Show as a table').click();
  await card(page, 'Visits by day')
    .getByRole('row', { name: /\d 1 1$/ })
    .waitFor();

  await press(page, 'QR code: demo');
  await shows(page.getByRole('dialog').getByRole('alert'), 'is a local address', 'shortlinks.base-url');
});
