import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["proxy/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["proxy/**"], languageOptions: { globals: globals.node } },
];
