import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { card, fill, goTo, openDashboard, press, row, shows, showsFigure, submit } from './support/browser.js';
import { LINKS, startGateway } from './support/gateway.js';
import { scenario } from './support/scenario.js';

const PHONE =
  'Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.5 Mobile/15E148 Safari/604.1';

async function downloaded(page, buttonName) {
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, buttonName)]);
  return readFileSync(await download.path(), 'latin1');
}

scenario('a link is created, edited, copied, drawn as a QR code and deleted', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const page = await openDashboard(test, gateway, 'links', {
    failures: /400|404/,
    permissions: ['clipboard-read', 'clipboard-write'],
  });
  await page.getByText('There are no links yet.').waitFor();
  await press(page, 'New link');
  await fill(page, { Destination: 'https://example.com/a', 'Short code': '!', Title: 'Spring sale' });
  await press(page, 'Create link');
  await shows(page.getByRole('alert'), /3 to 20/);
  // This code is also the name of a call.
  await submit(page, 'Create link', { 'Short code': 'export', Tags: 'mail, spring', Expires: '2099-01-01T08:00' });
  await shows(page.getByRole('main'), 'go.example.com/s/export', 'Spring sale', 'Active');

  await press(page, 'Edit');
  await submit(page, 'Save', { Destination: 'https://example.com/b' });
  const { tags, expireTime } = await gateway.api('GET', 'links/export/');
  assert.deepEqual({ tags, expireTime }, { tags: ['mail', 'spring'], expireTime: '2099-01-01T00:00:00Z' });
  assert.equal((await gateway.visit('/s/export')).headers.get('location'), 'https://example.com/b');
  await press(page, 'Edit');
  await page.getByLabel('The link is active').uncheck();
  await submit(page, 'Save');
  assert.equal((await gateway.visit('/s/export')).status, 410);

  await press(page, 'Copy: export');
  await page.getByText('The short URL is copied.').waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), 'https://go.example.com/s/export');
  await press(page, 'QR code: export');
  await page.getByAltText(/^QR code for/).evaluate((image) => image.decode());
  assert.match(await downloaded(page, 'PNG'), /^.PNG/);
  await page.keyboard.press('Escape');

  await press(page, 'Delete');
  await submit(page, 'Delete');
  await page.getByText('There are no links yet.').waitFor();
});

scenario('visits reach the device, referrer and variant charts, and the wall', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const page = await openDashboard(test, gateway, 'links');
  await press(page, 'New link');
  await fill(page, { Destination: 'https://example.com/old', 'Short code': 'split' });
  await press(page, 'Add a variant');
  await page.keyboard.type('https://example.com/new');
  await page.getByLabel('Weight').first().fill('0');
  await submit(page, 'Create link');
  await shows(card(page, 'Devices'), 'No visits yet.');

  await gateway.statuses(3, '/s/split', { 'User-Agent': PHONE, Referer: 'https://news.example.org/story' });
  await gateway.visit('/s/split');
  await showsFigure(page, 'Visits (PV)', 4);
  await showsFigure(page, 'Visitors (UV)', 2);
  await shows(card(page, 'Devices'), /Phone\s+3\s+75%/);
  await shows(card(page, 'Referrers'), /news.example.org\s+3/, /Direct\s+1/);
  await shows(row(card(page, 'Variants'), 'example.com/new'), '100%');
  await press(page, '30 days');
  await page.getByText('Show as a table').click();
  await card(page, 'Visits by day').getByRole('row').nth(30).waitFor();

  await goTo(page, 'All links');
  await goTo(page, 'Wall view');
  await showsFigure(page, 'Links clicked', 1);
  await gateway.visit('/s/split');
  await showsFigure(page, 'Visits (PV)', 5);
  await page.getByRole('img', { name: /The last 7 days.*Visits \(PV\) 5/ }).waitFor();
});

scenario('links are imported with a row report, paged, searched and exported', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const page = await openDashboard(test, gateway, 'links');
  const more = Array.from({ length: 29 }, (_, index) => `https://example.com/${index},item${index},,`);
  const csv = [
    'longUrl,customCode,title,tags',
    'https://example.com/boots,oldest,Winter boots,shoes',
    'ftp://example.com/,bad,,',
    ...more,
  ];
  await goTo(page, 'Import');
  await page
    .getByLabel('File', { exact: true })
    .setInputFiles({ name: 'links.csv', mimeType: 'text/csv', buffer: Buffer.from(csv.join('\n')) });
  await press(page, 'Import');
  await showsFigure(page, 'Imported', 30);
  await page.getByRole('row', { name: /^(Row )?3 .*http/ }).waitFor();
  await goTo(page, 'All links');

  await press(page, 'Next');
  await row(page, 'oldest').waitFor();
  const search = page.getByRole('searchbox');
  for (const text of ['old', 'winter', 'shoes', 'https://example.com/boots']) {
    await search.fill('nothing');
    await page.getByText('No link matches').waitFor();
    await search.fill(text);
    await row(page, 'oldest').waitFor();
    assert.equal(await page.locator('tbody tr').count(), 1, text);
  }
  assert.equal((await downloaded(page, 'Export')).trim().split('\n').length, 31);
});
