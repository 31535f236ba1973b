// Reads {name: definition} on standard input. Prints what three independent checkers find wrong with each.
const fs = require("fs");
const jsonata = require("jsonata");
const validate = require("asl-validator");
const { getLanguageService, TextDocument } = require("amazon-states-language-service");

function expressionsIn(value) {
  if (typeof value === "string") return value.startsWith("{%") && value.endsWith("%}") ? [value.slice(2, -2)] : [];
  return value && typeof value === "object" ? Object.values(value).flatMap(expressionsIn) : [];
}

function syntaxErrors(expression) {
  try {
    jsonata(expression);
    return [];
  } catch (error) {
    return [`${error.message} in ${expression}`];
  }
}

// This is the validator of AWS's editor plugins. Its warnings count too.
async function diagnostics(definition) {
  const service = getLanguageService({});
  const document = TextDocument.create("definition.asl.json", "asl", 0, JSON.stringify(definition, null, 1));
  const found = await service.doValidation(document, service.parseJSONDocument(document));
  return found.map(({ message, range }) => `${message} at ${document.getText(range).slice(0, 100)}`);
}

async function check([name, definition]) {
  const expressions = expressionsIn(definition);
  const { isValid, errorsText } = validate(definition);
  const found = { expressions: expressions.length, syntax: expressions.flatMap(syntaxErrors) };
  return [name, { ...found, structure: isValid ? "" : errorsText("\n"), diagnostics: await diagnostics(definition) }];
}

Promise.all(Object.entries(JSON.parse(fs.readFileSync(0, "utf8"))).map(check)).then((findings) =>
  console.log(JSON.stringify(Object.fromEntries(findings))),
);
