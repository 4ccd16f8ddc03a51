import assert from 'node:assert/strict';
import { card, goTo, openDashboard, press, row, shows } from './support/browser.js';
import { LINKS, route, startGateway } from './support/gateway.js';
import { scenario } from './support/scenario.js';

const focused = (page) => page.evaluate(() => document.activeElement.name || document.activeElement.textContent.trim());

async function tabTo(page, name) {
  for (let presses = 0; (await focused(page)) !== name; presses++) {
    assert.ok(presses < 40, `the keyboard does not reach ${name}`);
    await page.keyboard.press('Tab');
  }
}

scenario('a link is made by keyboard alone, and polling leaves the form and the focus alone', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const page = await openDashboard(test, gateway, 'overview', { token: null });
  await page.locator('input:focus').waitFor();
  await page.keyboard.type(`${gateway.token}\n`);
  await page.locator('h1:focus').waitFor();
  await tabTo(page, 'Links');
  await page.keyboard.press('Enter');
  await page.getByText('There are no links yet.').waitFor();
  await tabTo(page, 'New link');
  await page.keyboard.press('Enter');
  await page.keyboard.press('Escape');
  await page.locator('dialog').waitFor({ state: 'detached' });
  assert.equal(await focused(page), 'New link');

  await page.keyboard.press('Enter');
  await page.keyboard.type('https://example.com/half');
  await gateway.api('POST', 'shorten', { longUrl: 'https://example.com/meanwhile' });
  await page.getByText('example.com/meanwhile').waitFor();
  await page.keyboard.type('-typed\n');
  await page.locator('h1:focus', { hasText: 'go.example.com' }).waitFor();
  await shows(page.getByRole('main'), 'https://example.com/half-typed');
});

scenario('a hidden tab asks nothing, and catches up when it is shown', async (test) => {
  const gateway = await startGateway(test, LINKS);
  const page = await openDashboard(test, gateway, 'links', { token: null });
  await page.clock.install();
  await page.getByLabel('Token').fill(gateway.token);
  await press(page, 'Sign in');
  await page.getByText('There are no links yet.').waitFor();
  // A headless tab is never hidden.
  const setHidden = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, value);
  await page.evaluate(() => {
    const { fetch } = window;
    window.callsWhileHidden = 0;
    window.fetch = (...args) => {
      window.callsWhileHidden += Number(document.hidden);
      return fetch(...args);
    };
  });
  await setHidden(true);
  await gateway.api('POST', 'shorten', { longUrl: 'https://example.com/meanwhile' });
  await page.clock.runFor(60_000);
  assert.equal(await page.evaluate(() => window.callsWhileHidden), 0);
  await setHidden(false);
  await row(page, 'example.com/meanwhile').waitFor();
});

scenario('a page says when it is loading, has failed, is empty or is out of date', async (test) => {
  const gateway = await startGateway(test, { routes: [route('only')] });
  const page = await openDashboard(test, gateway, 'protection', { failures: /503|net::ERR_/ });
  await shows(
    page.getByRole('main'),
    'No limiter has refused anybody',
    'Nobody is banned',
    'AdaptiveLimit filter',
    'CircuitBreaker filter',
  );
  let release;
  const released = new Promise((resolve) => (release = resolve));
  let isFailing = true;
  await page.route('**/api/services', async (call) => {
    await released;
    await (isFailing ? call.fulfill({ status: 503, body: 'from a proxy' }) : call.continue());
  });
  await goTo(page, 'Services');
  await page.getByText('Loading…').waitFor();
  release();
  await shows(page.getByRole('alert'), 'status 503', 'Try again');
  isFailing = false;
  await page.getByText('There are no services.').waitFor();

  await goTo(page, 'Routes');
  await shows(card(page, 'Routes, in order'), 'Path=/only/**');
  await gateway.stop();
  await shows(card(page, 'Routes, in order'), 'The gateway is not answering.', 'Path=/only/**');
});

scenario('every page fits a phone, in the dark and in Chinese, with its controls named', async (test) => {
  const gateway = await startGateway(test);
  await gateway.api('POST', 'shorten', {
    longUrl: `https://example.com/${'long'.repeat(99)}`,
    customCode: 'demo',
    title: 'x'.repeat(400),
  });
  await gateway.statuses(6, '/hello');
  const page = await openDashboard(test, gateway, '', {
    viewport: { width: 360, height: 740 },
    colorScheme: 'dark',
    locale: 'zh-CN',
  });
  await page.getByRole('navigation').waitFor();
  const pages = {
    overview: '本网关',
    routes: 'Path=/hello',
    protection: '127.0.0.1',
    services: 'user-service',
    live: '实时请求',
    links: '/s/demo',
    'link?code=demo': '每日访问',
    wall: '最近 7 天',
  };
  for (const [place, text] of Object.entries(pages)) {
    await page.goto(`${gateway.admin}/#/${place}`);
    await shows(page.getByRole('main'), text);
    await page.waitForFunction(() => !document.querySelector('.loading'));
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, place);
    assert.doesNotMatch(
      await page.locator('body').ariaSnapshot(),
      /- (button|link|textbox|searchbox|combobox|img)(:|$)/m,
    );
  }
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), 'rgb(13, 19, 23)');
  assert.equal(await page.locator('html').getAttribute('lang'), 'zh-CN');
  await goTo(page, '全部链接');
  await press(page, 'English');
  await page.reload();
  await page.getByRole('heading', { name: 'Links', exact: true }).waitFor();
});
