// @ts-check
// How what is typed into a field is read, and how a value is shown there.
/** @import {Json, Schema} from "../types.js" */
import { failureOf } from "../api.js";
import { bare, isObject, parse, pretty } from "../json.js";

/** @typedef {Json | undefined} Value */
/** @typedef {{read: (text: string) => Value, show: (value: Value) => string}} Notation Its read throws if the text is not a value. */

/** An expression and a Secret also start with brackets, and so does a line such as "[ok] done". @param {string} text */
function isMeantAsJSON(text) {
  const start = text.trim();
  if (start.startsWith("[")) return !start.startsWith("[[secret:") && (/[\],]$/.test(start) || !start.includes("]"));
  return start.startsWith('"') || (start.startsWith("{") && !start.startsWith("{{"));
}

/** @param {string} text */
function readLoosely(text) {
  /** @type {Json} */
  let value;
  try {
    value = parse(text);
  } catch (thrown) {
    if (!isMeantAsJSON(text)) return text;
    throw new Error(`This starts as JSON, and is not: ${failureOf(thrown).message}. If it is text, put it in double quotes.`);
  }
  // A version such as 1.10 would be stored as 1.1.
  if (typeof value === "number" && String(value) !== text.trim())
    throw new Error(`As a number this would be stored as ${JSON.stringify(value)}. Write that, or put it in double quotes for text.`);
  return value;
}

/** @type {Notation} JSON, or else a string with no quotes, such as an expression. */
export const loose = {
  read: readLoosely,
  show(value) {
    try {
      if (typeof value === "string" && value && readLoosely(value) === value) return value;
    } catch {
      // Then it needs its quotes.
    }
    return pretty(value);
  },
};

/** @type {Notation} */
export const verbatim = { read: (text) => text, show: bare };

/** Returns what is wrong with value, or "". @param {Schema} schema @param {Value} value @param {string} name @returns {string} */
function misfit(schema, value, name) {
  const { type, minimum = -Infinity, maximum = Infinity, properties = {} } = schema;
  if (value === undefined) return "";
  if (type === "integer") {
    const fits = typeof value === "number" && Number.isInteger(value) && value >= minimum && value <= maximum;
    return fits ? "" : `${name} must be a whole number from ${minimum} to ${maximum}.`;
  }
  if (type === "array")
    return Array.isArray(value)
      ? (value.map((item) => misfit(schema.items ?? {}, item, `Each of ${name}`)).find(Boolean) ?? "")
      : `${name} must be a list.`;
  if (type !== "object") return typeof value === type ? "" : `${name} must be a ${type}.`;
  if (!isObject(value)) return `${name} must be an object.`;
  for (const [key, field] of Object.entries(value)) {
    const inner = Object.hasOwn(properties, key) ? properties[key] : undefined;
    const problem = inner ? misfit(inner, field, key) : `${name} has no field ${key}; it has ${Object.keys(properties).join(", ")}.`;
    if (problem) return problem;
  }
  return "";
}

/**
 * Refuses what does not fit schema. It is for a Flow's own fields, where the API would refuse a value without saying where it
 * is, or take a zero for the default.
 * @param {Notation} notation @param {Schema} schema @param {string} name @returns {Notation}
 */
export const strictly = (notation, schema, name) => ({
  ...notation,
  read(text) {
    const value = notation.read(text);
    const problem = misfit(schema, value, name);
    if (problem) throw new Error(problem);
    return value;
  },
});
