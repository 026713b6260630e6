const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["dist"] },
  js.configs.recommended,
  { files: ["static/**", "tests/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
