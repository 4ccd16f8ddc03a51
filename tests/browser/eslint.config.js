// Paths are from the repository's root, where scripts/lint-js runs it.
import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['dashboard/vendor'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: ['error', 'smart'], 'prefer-const': 'error' } },
  { files: ['tests/browser/**'], languageOptions: { globals: globals.node } },
];
