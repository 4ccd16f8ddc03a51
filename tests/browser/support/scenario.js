import { test } from 'node:test';

/** A test whose clean-ups run last first, so that a page closes before its gateway, and all run even if one fails. */
export function scenario(name, body) {
  test(name, { timeout: 120_000 }, async (context) => {
    const cleanUps = [];
    context.after(async () => {
      const failures = [];
      for (const cleanUp of cleanUps.reverse()) {
        await Promise.resolve()
          .then(cleanUp)
          .catch((failure) => failures.push(failure));
      }
      if (failures.length) throw failures[0];
    });
    await body({ after: (cleanUp) => cleanUps.push(cleanUp) });
  });
}
