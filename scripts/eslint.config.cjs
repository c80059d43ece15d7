// The rules for the HTML report's scripts, and for the one that tests use it with.
// `scripts/test` puts the kit's packages on NODE_PATH.

const fs = require("node:fs");
const { configs } = require("@eslint/js");
const { browser, node } = require("globals");

const FOLDER = "src/analysis/src/report/html";
const TOP_LEVEL = /^(?:const|let|class|(?:async )?function\*?) (\w+)/gm;

const scripts = fs
  .readdirSync(FOLDER)
  .filter((name) => name.endsWith(".js"))
  .map((name) => ({ path: `${FOLDER}/${name}`, text: fs.readFileSync(`${FOLDER}/${name}`, "utf8") }));
const declaredIn = ({ text }) => Array.from(text.matchAll(TOP_LEVEL), ([, name]) => name);

// The page joins the scripts into one module, so each sees what the others declare.
const page = scripts.map((script) => {
  const others = scripts.filter((other) => other !== script);
  const isShared = (name) => others.some(({ text }) => new RegExp(`\\b${name}\\b`).test(text));
  const inherited = Object.fromEntries(others.flatMap(declaredIn).map((name) => [name, "readonly"]));
  return {
    files: [script.path],
    languageOptions: { globals: { ...browser, ...inherited } },
    rules: {
      ...configs.recommended.rules,
      "no-unused-vars": ["error", { varsIgnorePattern: `^(${declaredIn(script).filter(isShared).join("|")})$` }],
    },
  };
});
// Parts of it run in the page.
const driver = { files: ["**/*.cjs"], languageOptions: { globals: { ...browser, ...node } }, rules: configs.recommended.rules };

module.exports = [...page, driver];
