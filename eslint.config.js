import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", "fuzz"] },
  js.configs.recommended,
  { files: ["src/page/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["src/page/**"], languageOptions: { globals: globals.node } },
];
