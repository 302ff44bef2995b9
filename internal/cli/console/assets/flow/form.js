// @ts-check
// Forms made from JSON Schemas. A field that is left empty is left out, so the default stays the component's.
/** @import {VNode} from "preact" */
/** @import {Json, Schema} from "../types.js" */
import { Fragment, h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { failureOf } from "../api.js";
import { bare, isObject, parse, pretty } from "../json.js";
import { button, field, iconButton, select } from "../widgets.js";

/** @typedef {Json | undefined} Value */
/** @typedef {{label: string, schema: Schema, value: Value, onChange: (value: Value) => void, required?: boolean, expressions?: boolean}} FieldProps */
/** @typedef {{read: (text: string) => Value, show: (value: Value) => string}} Notation Its read throws if the text is not a value. */

/** @param {string} text */
function readLoosely(text) {
  try {
    return parse(text);
  } catch (thrown) {
    if (/^\s*(\{(?!\{)|\[(?!\[secret:)|")/.test(text)) throw new Error(`This starts as JSON, and is not: ${failureOf(thrown).message}`);
    return text;
  }
}

/** @type {Notation} JSON, or else a string with no quotes, such as an expression. */
const loose = {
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
const verbatim = { read: (text) => text, show: bare };

/**
 * Keeps what is typed as it is, and passes it on whenever it reads as a value. Until it does, the form is invalid.
 * @param {FieldProps & {notation: Notation, lines?: number, needed?: boolean}} props With needed, an empty text is read too.
 */
export function Typed({ label, schema, value, onChange, required, notation, lines, needed }) {
  const [typed, setTyped] = useState(/** @type {{text: string, of: string, mistake?: string} | undefined} */ (undefined));
  const ref = useRef(/** @type {HTMLTextAreaElement | null} */ (null)),
    current = typed?.of === pretty(value) ? typed : undefined;
  useLayoutEffect(() => ref.current?.setCustomValidity(current?.mistake ?? ""));
  const onInput = () => {
    const text = ref.current?.value ?? "";
    try {
      const next = text === "" && !needed ? undefined : notation.read(text);
      setTyped({ text, of: pretty(next) });
      onChange(next);
    } catch (thrown) {
      setTyped({ text, of: pretty(value), mistake: failureOf(thrown).message });
    }
  };
  const text = current?.text ?? notation.show(value),
    rows = Math.min(16, Math.max(lines ?? 1, text.split("\n").length));
  const control = h(lines ? "textarea" : "input", {
    ref,
    class: "code",
    name: label,
    value: text,
    rows: lines && rows,
    placeholder: bare(schema.default),
    spellcheck: false,
    autocomplete: "off",
    onInput,
  });
  return field(label, control, current?.mistake ? h("span", { class: "mistake" }, current.mistake) : schema.description, required);
}

/** @param {FieldProps} props @returns {VNode[]} */
function properties({ schema, value, onChange, expressions }) {
  const object = isObject(value) ? value : {};
  return Object.entries(schema.properties ?? {}).map(([key, inner]) =>
    h(
      Fragment,
      { key },
      schemaField({
        label: key,
        schema: inner,
        value: object[key],
        expressions,
        required: schema.required?.includes(key),
        onChange(next) {
          const kept = Object.entries({ ...object, [key]: next }).filter(([, item]) => item !== undefined);
          onChange(kept.length > 0 ? Object.fromEntries(kept) : undefined);
        },
      }),
    ),
  );
}

/** @param {FieldProps} props */
function items({ label, schema, value, onChange, expressions }) {
  const list = Array.isArray(value) ? value : Array.isArray(schema.default) ? schema.default : [],
    inner = schema.items ?? {};
  const empty = inner.type === "object" ? {} : inner.type === "string" ? "" : null;
  return [
    list.map((item, i) =>
      h(
        "div",
        { class: "item" },
        schemaField({
          label: `${label} ${i + 1}`,
          schema: inner,
          value: item ?? undefined,
          expressions,
          onChange: (next) => onChange(list.with(i, next ?? empty)),
        }),
        iconButton("close", `Remove ${label} ${i + 1}`, () =>
          onChange(list.length > 1 || schema.default ? list.toSpliced(i, 1) : undefined),
        ),
      ),
    ),
    button(`Add to ${label}`, () => onChange([...list, empty]), { icon: "plus", class: "quiet" }),
  ];
}

/** An object or a list. Its JSON reaches what its fields cannot: an expression for the whole, or a field that the schema lacks. @param {FieldProps} props */
function Compound(props) {
  const { label, schema, value, required } = props,
    [wantsJSON, setWantsJSON] = useState(false);
  const fits =
    value === undefined ||
    (schema.items
      ? Array.isArray(value)
      : isObject(value) && Object.keys(value).every((key) => Object.hasOwn(schema.properties ?? {}, key)));
  const asJSON = wantsJSON || !fits;
  return h(
    "fieldset",
    { class: "compound" },
    h("legend", { class: "label" }, label, required && h("em", null, "required")),
    h(
      "button",
      {
        type: "button",
        class: "quiet as-json",
        "aria-pressed": asJSON,
        "aria-label": `${label} as JSON`,
        disabled: !fits,
        onClick: () => setWantsJSON(!wantsJSON),
      },
      "JSON",
    ),
    schema.description && h("small", null, schema.description),
    // Once in the text, it stays there, or a value that came to fit would take the field from under the cursor.
    asJSON
      ? h(
          "div",
          { class: "unlabelled", onFocusIn: () => setWantsJSON(true) },
          h(Typed, { ...props, schema: {}, notation: loose, lines: 3 }),
        )
      : schema.items
        ? items(props)
        : properties(props),
  );
}

/** @param {FieldProps} props In an edge's configuration, which has expressions, any field may hold one. @returns {VNode} */
export function schemaField(props) {
  const { label, schema, value, onChange, required, expressions } = props;
  if (schema.properties || schema.items) return h(Fragment, null, h(Compound, props));
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices && !expressions && (value === undefined || choices.some((choice) => choice === value))) {
    /** @type {[string, string][]} */
    const options = [
      ["", schema.default === undefined ? "Not set" : `Default: ${bare(schema.default)}`],
      ...choices.map((choice) => /** @type {[string, string]} */ ([bare(choice), bare(choice)])),
    ];
    return h(
      Fragment,
      null,
      field(
        label,
        select(label, bare(value), options, (text) => onChange(choices.find((choice) => bare(choice) === text))),
        schema.description,
        required,
      ),
    );
  }
  const isText = schema.type === "string",
    long = /^(script|template|body|description)$/.test(label) ? 4 : bare(value).includes("\n") ? 1 : undefined;
  const description =
    [schema.description, choices && `One of ${choices.join(", ")}.`].filter(Boolean).join(" ") ||
    (schema.type ? undefined : "JSON, or text.");
  return h(
    Fragment,
    null,
    h(Typed, {
      ...props,
      schema: { ...schema, description },
      notation: isText ? verbatim : loose,
      lines: isText ? long : schema.type && schema.type !== "object" ? undefined : 1,
    }),
  );
}
