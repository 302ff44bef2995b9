// @ts-check
// JSON in which an integer keeps every digit, as it does in a flow.
/** @import {Json} from "./types.js" */

const exact = /** @type {{rawJSON?: (text: string) => Json, isRawJSON?: (value: unknown) => boolean}} */ (/** @type {unknown} */ (JSON));

/** @param {string} text @returns {Json} */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(
    text,
    /** @param {string} _ @param {Json} value @param {{source?: string}} [context] */ (_, value, context) => {
      if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
      if (!exact.rawJSON || !context?.source)
        throw new Error("this browser would round an integer of more than 15 digits; use a newer one");
      return exact.rawJSON(context.source);
    },
  );
}

/** @param {Json | undefined} value @returns {value is import("./types.js").JsonObject} */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !exact.isRawJSON?.(value);
}

/** @param {Json | undefined} value */
export const pretty = (value) => JSON.stringify(value, null, 2) ?? "";

/** Returns a string as it is, and anything else as JSON. @param {Json | undefined} value */
export const bare = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
