// A marketer's jobs, with only a links token.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { card, fill, goTo, openDashboard, press, row, shows, showsFigure, submit } from './support/browser.js';
import { LINKS, startGateway, TOKENS } from './support/gateway.js';
import { scenario } from './support/scenario.js';
import { startPostgres } from './support/servers.js';

async function downloaded(page, buttonName) {
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, buttonName)]);
  return readFileSync(await download.path(), 'utf8');
}

const dialogOf = (page) => page.getByRole('dialog');
const visitAs = (gateway, code, visitor) =>
  gateway.visit(`/s/${code}`, { 'User-Agent': `curl/8.${visitor}`, Referer: 'https://news.example.org/' });

async function search(page, text, rows) {
  await page.getByRole('searchbox').fill('nothing');
  await page.getByText('No link matches').waitFor();
  await page.getByRole('searchbox').fill(text);
  await page.locator('tbody tr').first().waitFor();
  assert.equal(await page.locator('tbody tr').count(), rows, text);
}

async function findLinks(page) {
  await search(page, 'https://go.example.com/s/winter7', 1);
  await search(page, '促销', 25);
  // Each link matches by its code, its tag and its URL.
  await search(page, 'winter', 25);
  const codes = () => page.locator('tbody a.strong').allInnerTexts();
  const first = await codes();
  await press(page, 'Next');
  await row(page, 's/winter0').waitFor();
  assert.equal(new Set([...first, ...(await codes())]).size, 30);
  assert.equal((await codes()).length, 5);

  await goTo(page, 'go.example.com/s/winter0');
  await shows(card(page, 'Visits by day'), LINKS.shortlinks.timezone);
  await page.goBack();
  await row(page, 's/winter0').waitFor();
  assert.equal(await page.getByRole('searchbox').inputValue(), 'winter');
  await search(page, 'poster', 1);
  await goTo(page, 'Links');
  await row(page, 's/winter29').waitFor();
  assert.equal(await page.getByRole('searchbox').inputValue(), '');
}

async function exportResults(page, gateway) {
  await gateway.api('PATCH', 'links/winter1', { title: '=1+1' });
  for (const visitor of [1, 2, 3]) await visitAs(gateway, 'winter1', visitor);
  await visitAs(gateway, 'winter2', 1);
  await gateway.api('POST', 'stats/winter1/conversions');
  await goTo(row(page, 's/winter29'), 'Winter');
  const totals = { Links: 30, 'Links clicked': 2, 'Visits (PV)': 4, 'Visitors (UV)': 3, Conversions: 1 };
  for (const [name, figure] of Object.entries(totals)) await showsFigure(page, name, figure);
  await shows(card(page, 'Referrers'), /news.example.org\s+4/);
  await shows(card(page, 'Top links'), /winter1.*winter2/s);
  const results = await downloaded(page, 'Export results');
  for (const line of [
    `"Time zone","${LINKS.shortlinks.timezone}"`,
    '"Links clicked",2',
    '"news.example.org",4',
    `"https://go.example.com/s/winter1",3,3,1,"'=1+1"`,
  ]) {
    assert.ok(results.includes(line), `${line}\n${results}`);
  }

  await press(page, 'Last week');
  await showsFigure(page, 'Visits (PV)', 0);
  const monday = await page.getByLabel('From', { exact: true }).inputValue();
  assert.equal(new Date(monday).getUTCDay(), 1);
  assert.match(await downloaded(page, 'Export results'), new RegExp(`"${monday}",0,0,0`));
  assert.equal((await downloaded(page, 'Export each link')).match(/,0,0,0,0,0$/gm).length, 30);
  await page.getByLabel('To', { exact: true }).fill('2020-01-01');
  await press(page, 'Show');
  await page.getByText('The last day is before the first.', { exact: true }).waitFor();
  await page.getByLabel('From', { exact: true }).fill(monday);
  await page.getByLabel('To', { exact: true }).fill('');
  await press(page, 'Show');
  await showsFigure(page, 'Visits (PV)', 4);
}

async function changeTogether(page, gateway) {
  await goTo(page, 'Its links');
  await page.getByLabel('Select winter29').check();
  await page.getByLabel('Select winter28').check();
  await press(page, 'Change…');
  await dialogOf(page).getByLabel('What to do').selectOption('Disable');
  await press(page, 'Apply to 2');
  await showsFigure(page, 'Changed', 2);
  await press(page, 'Close');
  await shows(row(page, 's/winter28'), 'Disabled');

  await page.getByLabel('Select this page').check();
  await press(page, 'Select all that match');
  await press(page, 'Change…');
  await dialogOf(page).getByLabel('What to do').selectOption('Delete');
  await gateway.api('POST', 'shorten', { longUrl: 'https://example.com/late', tags: ['winter'] });
  await press(page, 'Delete 30');
  await shows(dialogOf(page).getByRole('alert'), '31 links match now');
  await press(page, 'Delete 31');
  await showsFigure(page, 'Deleted', 31);
  await press(page, 'Close');
  await press(page, 'All links');
  await row(page, 's/poster').waitFor();
}

async function editBesideAColleague(page, gateway) {
  const stored = () => gateway.api('GET', 'links/poster');
  await press(page, 'Edit: poster');
  await gateway.api('PATCH', 'links/poster', { longUrl: 'https://example.com/theirs?a=%7e#top' });
  await submit(page, 'Save', { Title: 'Mine' });
  const { title, longUrl } = await stored();
  assert.deepEqual([title, longUrl], ['Mine', 'https://example.com/theirs?a=%7e#top']);

  await press(page, 'Edit: poster');
  await gateway.api('PATCH', 'links/poster', { title: 'Theirs' });
  await page.getByText('UTM parameters').click();
  await page.getByText('More options').click();
  await fill(dialogOf(page), { Title: 'Mine again', Source: 'a&b', 'End after': '99999999999' });
  await press(page, 'Save');
  await shows(dialogOf(page).getByRole('alert'), 'End after this many visits: Give a whole number from 1');
  await fill(dialogOf(page), { 'End after': '5', Expires: '2020-01-01T08:00' });
  await page.getByLabel('Redirect status').selectOption('307');
  await press(page, 'Save');
  await shows(dialogOf(page), 'That expiry has passed');
  await page.getByLabel('Do it anyway').check();
  await press(page, 'Save');
  await shows(dialogOf(page), 'Someone else changed this link', 'Title: Theirs');
  assert.equal((await stored()).title, 'Theirs');
  await page.getByLabel('Do it anyway').first().check();
  await submit(page, 'Save');
  const saved = await stored();
  assert.deepEqual(
    [saved.title, saved.longUrl, saved.maxVisits, saved.redirectStatus],
    ['Mine again', 'https://example.com/theirs?a=%7e&utm_source=a%26b#top', 5, 307],
  );
  await shows(row(page, 's/poster'), 'Expired');
}

for (const engine of ['SQLite', 'PostgreSQL']) {
  scenario(`a campaign is found, exported, changed and edited on ${engine}`, async (test) => {
    const database = engine === 'PostgreSQL' ? (await startPostgres(test)).url : undefined;
    const gateway = await startGateway(test, { ...LINKS, database });
    const recipient = (_, number) => ({
      longUrl: `https://example.com/winter/${number}`,
      customCode: `winter${number}`,
      title: '冬季促销活动',
      tags: ['Winter'],
    });
    const poster = { longUrl: 'https://example.com/', customCode: 'poster' };
    await gateway.api('POST', 'shorten/batch', [poster, ...Array.from({ length: 30 }, recipient)]);
    const page = await openDashboard(test, gateway, 'links', { token: TOKENS.marketer, failures: /400|409/ });
    await findLinks(page);
    await exportResults(page, gateway);
    await changeTogether(page, gateway);
    await editBesideAColleague(page, gateway);
  });
}

scenario('a new link is nobody else’s, and an A/B test is judged by its rates', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const { shortCode: theirs } = await gateway.api('POST', 'shorten', { longUrl: 'https://example.com/' });
  const page = await openDashboard(test, gateway, 'links', { token: TOKENS.marketer });
  await press(page, `Edit: ${theirs}`);
  await fill(dialogOf(page), { Destination: 'https://example.com/other' });
  await press(page, 'Save');
  await shows(dialogOf(page), 'Their visitors will go to the new destination too');
  await press(page, 'Close');
  await press(page, 'New link');
  await submit(page, 'Create link', { Destination: 'https://example.com/' });
  const [{ shortCode: mine }, { longUrl }] = (await gateway.api('GET', 'links')).links;
  assert.deepEqual([mine === theirs, longUrl], [false, 'https://example.com/']);

  await press(page, 'Edit');
  await page.getByText('UTM parameters').click();
  await fill(dialogOf(page), { Source: 'mail', Content: 'a' });
  await press(page, 'Add a variant');
  await page.keyboard.type('https://example.com/new');
  await page.getByLabel('Weight').first().fill('2');
  await submit(page, 'Save');
  assert.deepEqual(
    (await gateway.api('GET', `links/${mine}`)).variants.map((variant) => variant.longUrl),
    ['https://example.com/?utm_source=mail&utm_content=a', 'https://example.com/new?utm_source=mail'],
  );
  await shows(card(page, 'Variants'), 'too little data', '2 (66.7%)');
  await shows(card(page, 'How a conversion is reported'), `/api/stats/${mine}/conversions?variant=a`);
  let seenNew = 0;
  for (let visitor = 0; seenNew < 50; visitor++) {
    const { headers } = await visitAs(gateway, mine, visitor);
    if (!headers.get('location').includes('/new')) continue;
    if (seenNew++ < 20) await gateway.api('POST', `stats/${mine}/conversions?variant=b`);
  }
  await shows(card(page, 'Variants'), 'b converts best');
  await shows(row(card(page, 'Variants'), 'example.com/new'), '40%', 'Best');
});
