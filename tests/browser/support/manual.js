// Follows a page of the manual as a reader does: in one bash, in an empty folder.
//
// - A code block whose first line is a comment such as `# gateway.yaml` or `# add to the end of gateway.yaml` is a file.
//   So is one that follows the words "as `NAME`:".
// - In an `sh` block, the `#` lines below a command are its whole output, and `…` stands for any part of a line.
// - A command that ends in `& # port 8080` is a server, and the next command waits for its ports.
// - A command that ends in `# can take a few seconds to show this` is repeated until it does.
// - A paragraph with "Open <URL>" is for a browser, and the test's `browse` does what it says.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as pause } from 'node:timers/promises';
import { BINARY, freePort, ROOT } from './gateway.js';

const TIMEOUT_MS = 30_000;
const PORTS = /\b(6390|8[04]\d\d|900\d)\b/g;
const BLOCK_OR_URL = /(?:as `(?<name>\S+)`:\n\n)?^```(?<language>\w*).*\n(?<body>[^]*?)^```$|Open <(?<url>http.*?)>/gm;
const FILE_COMMENT = /^(?:#|\/\/) (?<append>add to the end of )?(?<name>\S+\.\w+)\n/;
const SERVER = /& +# ports? (.*)$/;
const GATEWAY_LOG = /tidegate run .*&> (\S+)/;
const REPEATED = /# can take a few seconds to show this$/;
const END_OF_OUTPUT = '--- end of output ---';
const PACKAGES = join(ROOT, 'tests/browser');

/** Pages run side by side, so none may get a port that another has yet to open. */
const takenPorts = new Set();

async function withFreePorts(text) {
  const ports = new Map();
  for (const written of new Set(text.match(PORTS))) {
    let port = await freePort();
    while (takenPorts.has(port)) port = await freePort();
    takenPorts.add(port);
    ports.set(written, port);
  }
  return text.replace(PORTS, (written) => ports.get(written));
}

/** Gives a function that runs a command and returns what it printed. */
function startShell(test) {
  const folder = mkdtempSync(join(tmpdir(), 'tidegate-manual-'));
  const programs = join(folder, 'bin');
  mkdirSync(programs);
  symlinkSync(resolve(BINARY), join(programs, 'tidegate'));
  const env = { PATH: `${programs}:${process.env.PATH}`, HOME: folder };
  // In a process group of its own, so that its servers end with it.
  const bash = spawn('bash', { cwd: folder, env, detached: true, stdio: ['pipe', 'pipe', 'inherit'] });
  const exited = once(bash, 'exit');
  test.after(async () => {
    process.kill(-bash.pid, 'SIGKILL');
    await exited;
    rmSync(folder, { recursive: true, maxRetries: 5 });
  });
  const lines = createInterface({ input: bash.stdout })[Symbol.asyncIterator]();

  return async function run(command) {
    bash.stdin.write(`{\n${command}\n} < /dev/null 2>&1\nprintf '\\n%s\\n' '${END_OF_OUTPUT}'\n`);
    const printed = [];
    for (;;) {
      const { value, done } = await lines.next();
      assert.ok(!done, `bash ended at: ${command}`);
      if (value === END_OF_OUTPUT) return printed.join('\n').trimEnd();
      printed.push(value.trimEnd());
    }
  };
}

/** Cuts an `sh` block after each output, and around each line that needs more than to be run. */
function stepsOf(block) {
  const steps = [];
  let isComplete = true;
  for (const line of block.trimEnd().split('\n')) {
    if (line.startsWith('#')) {
      steps.at(-1).output.push(line.slice(2));
      isComplete = true;
      continue;
    }
    if (isComplete || REPEATED.test(line)) steps.push({ commands: [], output: [] });
    steps.at(-1).commands.push(line);
    isComplete = SERVER.test(line) || line.startsWith('npm install');
  }
  return steps.map(({ commands, output }) => ({ command: commands.join('\n'), output: output.join('\n') }));
}

function matches(printed, shown) {
  const parts = shown.split('…').map((part) => part.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  return new RegExp(`^${parts.join('.*')}$`).test(printed);
}

async function eventually(condition) {
  const deadline = Date.now() + TIMEOUT_MS;
  while (Date.now() < deadline) {
    if (await condition()) return true;
    await pause(100);
  }
  return false;
}

async function isListening(port) {
  const socket = connect(port, '127.0.0.1');
  const isOpen = await once(socket, 'connect').then(
    () => true,
    () => false,
  );
  socket.destroy();
  return isOpen;
}

/** The tests already have the package, so they link to it and download nothing. */
async function install(run, command) {
  const [, name, version] = command.match(/(\S+)@(\S+)$/);
  const { devDependencies } = JSON.parse(readFileSync(join(PACKAGES, 'package.json'), 'utf8'));
  assert.equal(version, devDependencies[name], `the page and package.json differ in the version of ${name}`);
  assert.equal(await run(`ln -s '${PACKAGES}/node_modules' .`), '');
}

async function takeStep(run, { command, output }) {
  if (command.startsWith('npm install')) return install(run, command);
  const fail = async (problem) => assert.fail(`${command}\n\n${problem}\n\n${await run('tail -n 8 *.log')}`);

  let printed;
  const printsOutput = async () => matches((printed = await run(command)), output);
  const isAsShown = await (REPEATED.test(command) ? eventually(printsOutput) : printsOutput());
  if (!isAsShown) await fail(`printed:\n${printed}\n\nbut the page shows:\n${output}`);

  for (const port of command.match(SERVER)?.[1].match(/\d+/g) ?? []) {
    if (!(await eventually(() => isListening(Number(port))))) await fail(`did not open port ${port}`);
  }
  // A gateway opens its ports before it has made its admin token.
  const log = command.match(GATEWAY_LOG)?.[1];
  if (log && !(await eventually(() => run(`grep serving ${log}`)))) await fail('did not start to serve');
}

async function saveFile(run, { name, body }) {
  const file = name ? { name } : body.match(FILE_COMMENT)?.groups;
  assert.ok(file, `the page does not say where this goes:\n${body}`);
  assert.equal(await run(`cat ${file.append ? '>>' : '>'} ${file.name} <<'END_OF_FILE'\n${body}END_OF_FILE`), '');
}

export async function followPage(test, path, browse) {
  const text = await withFreePorts(readFileSync(join(ROOT, path), 'utf8'));
  const run = startShell(test);
  const parts = [...text.matchAll(BLOCK_OR_URL)].map((match) => match.groups);
  assert.ok(
    parts.some((part) => part.language === 'sh'),
    'the page has no commands',
  );
  assert.equal(
    parts.some((part) => part.url),
    Boolean(browse),
    'the page and its test must both use a browser, or neither',
  );
  for (const part of parts) {
    if (part.url) await browse(test, part.url);
    else if (part.language !== 'sh') await saveFile(run, part);
    else for (const step of stepsOf(part.body)) await takeStep(run, step);
  }
}
