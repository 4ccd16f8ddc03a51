// Chromium signs in through two gateways at a real Spring Authorization Server, which `make interop` builds.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { newContext, shows } from '../support/browser.js';
import { freePort, launch, ROOT, startBackend, startGateway, startRedis } from '../support/gateway.js';
import { application, awaitEnd, balance, callApi, crowdOfFifty, sessionCookie } from '../support/login.js';

const TOKEN_LIFETIME_S = 12;

/** Gives the issuer. Its refresh tokens are good for one use. */
async function startServer(t, site) {
  const port = await freePort();
  const client = [
    'registration.client-id=shop',
    'registration.client-secret={noop}secret',
    'registration.client-authentication-methods=client_secret_basic',
    'registration.authorization-grant-types=authorization_code,refresh_token',
    `registration.redirect-uris=${site}/login/oauth2/code/shop`,
    `registration.post-logout-redirect-uris=${site}/bye`,
    'registration.scopes=openid,profile',
    'require-proof-key=true',
    'token.reuse-refresh-tokens=false',
    `token.access-token-time-to-live=${TOKEN_LIFETIME_S}s`,
  ];
  const command = [
    'java',
    '-XX:TieredStopAtLevel=1',
    '-jar',
    join(ROOT, 'target/authorization-server/server.jar'),
    '--server.address=127.0.0.1',
    `--server.port=${port}`,
    '--spring.security.user.name=ann',
    '--spring.security.user.password=word',
    ...client.map((setting) => `--spring.security.oauth2.authorizationserver.client.shop.${setting}`),
  ];
  await launch(t, command, {}, '(process running for');
  // Another site than the gateways', so that the browser applies its rules for cookies.
  return `http://localhost:${port}`;
}

test('signing in and out at Spring Authorization Server', { timeout: 300_000 }, async (t) => {
  const gateways = [];
  const upstreamHeaders = [];
  const site = await startBackend(t, balance(gateways));
  const issuer = await startServer(t, site);
  const uri = await startBackend(t, application(`${issuer}/userinfo`, upstreamHeaders));
  const login = { 'post-logout-redirect-uri': '{baseUrl}/bye', 'principal-header': 'X-User' };
  const settings = {
    redis: { host: '127.0.0.1', port: (await startRedis(t)).port, timeout: '10s' },
    spring: {
      'security.oauth2.client': {
        'registration.shop': { 'client-id': 'shop', 'client-secret': 'secret', scope: 'openid,profile' },
        'provider.shop.issuer-uri': issuer,
      },
      'cloud.gateway.routes': [
        { id: 'bye', uri, predicates: ['Path=/bye,/favicon.ico'], metadata: { public: true } },
        { id: 'app', uri, predicates: ['Path=/**'], filters: [{ name: 'Login', args: login }, 'TokenRelay='] },
      ],
    },
  };
  gateways.push(await startGateway(t, settings), await startGateway(t, settings));
  const context = await newContext(t);
  const page = await context.newPage();
  const relayedTokens = () => new Set(upstreamHeaders.splice(0).flatMap(({ authorization }) => authorization ?? []));

  await t.test('the browser signs in, returns to its page and calls the API', async () => {
    await page.goto(`${site}/orders?page=2`);
    await page.getByPlaceholder('Username').fill('ann');
    await page.getByPlaceholder('Password').fill('word');
    await page.keyboard.press('Enter');
    await shows(page.getByRole('heading'), 'ann');
    assert.equal(page.url(), `${site}/orders?page=2`);
    assert.deepEqual([await callApi(page), await callApi(page, 'POST')], ['ann', 'ann']);
  });

  await t.test('fifty requests across the end of a token all get one new token', async () => {
    const before = relayedTokens();
    const cookie = await sessionCookie(context, site);
    await sleep(TOKEN_LIFETIME_S * 1000);
    assert.deepEqual(await crowdOfFifty(gateways, cookie), Array(50).fill(200));
    const after = [...relayedTokens()];
    assert.equal(after.length, 1);
    assert.ok(!before.has(after[0]));
  });

  await t.test('signing out ends the session here and at the server', async () => {
    const cookie = await sessionCookie(context, site);
    await page.goto(`${site}/logout`);
    await page.getByRole('button', { name: 'Sign out' }).click();
    await page.waitForURL(`${site}/bye`);
    await awaitEnd(gateways, cookie);
    assert.equal(await callApi(page), 401);
    await page.goto(site);
    await page.getByPlaceholder('Username').waitFor();
  });
});
