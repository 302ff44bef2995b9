// @ts-check
// Forms made from JSON Schemas. A field that is left empty is left out, so the default stays the component's.
/** @import {VNode} from "preact" */
/** @import {Schema} from "../types.js" */
/** @import {Mistake} from "./draft.js" */
/** @import {Notation, Value} from "./notation.js" */
import { Fragment, h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { failureOf } from "../api.js";
import { bare, isObject, pretty } from "../json.js";
import { button, field, iconButton, select } from "../widgets.js";
import { loose, strictly, verbatim } from "./notation.js";

/**
 * Where a form keeps the text that does not read as a value yet. Each call names the field that the user is in.
 * @typedef {{mistakes: Mistake[], change: (path: string, edit: (mistakes: Mistake[]) => Mistake[]) => void}} Typing
 */
/**
 * @typedef {object} FieldProps
 * @property {string} label
 * @property {string} path Its place in the form, such as /configuration/headers/0.
 * @property {Schema} schema
 * @property {Value} value
 * @property {(value: Value, path: string) => void} onChange It gets the path of the field that has changed.
 * @property {Typing} typing
 * @property {boolean} [required]
 * @property {boolean} [expressions] Any field may hold an expression, as in an edge's configuration.
 * @property {boolean} [strict] Only what fits the schema is passed on.
 */

/** @param {string} path @param {string} ancestor */
const isWithin = (path, ancestor) => `${path}/`.startsWith(`${ancestor}/`);

/**
 * Keeps what is typed as it is, and passes it on whenever it reads as a value. Until it does, it is a mistake.
 * @param {FieldProps & {notation: Notation, lines?: number, needed?: boolean}} props With needed, an empty text is read too.
 */
export function Typed({ label, path, schema, value, onChange, typing, required, notation, lines, needed }) {
  const ref = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  // This keeps the user's own spacing. It lasts for as long as they are in the field, or the value is the one it gave.
  const [typed, setTyped] = useState(/** @type {{text: string, of: string} | undefined} */ (undefined));
  const isCurrent = typed?.of === pretty(value) || ref.current === document.activeElement;
  const mistake = typing.mistakes.find((one) => one.path === path);
  useLayoutEffect(() => ref.current?.setCustomValidity(mistake?.message ?? ""));

  const onInput = () => {
    const text = ref.current?.value ?? "";
    /** @param {Mistake[]} mistakes */
    const others = (mistakes) => mistakes.filter((one) => one.path !== path);
    /** @type {Value} */
    let next;
    try {
      next = text === "" && !needed ? undefined : notation.read(text);
    } catch (thrown) {
      setTyped(undefined);
      typing.change(path, (mistakes) => [...others(mistakes), { path, text, message: failureOf(thrown).message }]);
      return;
    }
    setTyped({ text, of: pretty(next) });
    if (mistake) typing.change(path, others);
    onChange(next, path);
  };
  const text = mistake?.text ?? (isCurrent ? typed?.text : undefined) ?? notation.show(value);
  const control = h(lines ? "textarea" : "input", {
    ref,
    class: "code",
    name: label,
    value: text,
    rows: lines && Math.min(16, Math.max(lines, text.split("\n").length)),
    placeholder: bare(schema.default),
    spellcheck: false,
    autocomplete: "off",
    onInput,
  });
  return field(label, control, mistake ? h("span", { class: "mistake" }, mistake.message) : schema.description, required);
}

/** @param {FieldProps} props @returns {VNode[]} */
function properties(props) {
  const { path, schema, value, onChange } = props;
  const object = isObject(value) ? value : {};
  return Object.entries(schema.properties ?? {}).map(([key, inner]) =>
    h(
      Fragment,
      { key },
      schemaField({
        ...props,
        label: key,
        path: `${path}/${key}`,
        schema: inner,
        value: object[key],
        required: schema.required?.includes(key),
        onChange(next, changed) {
          const kept = Object.entries({ ...object, [key]: next }).filter(([, item]) => item !== undefined);
          onChange(kept.length > 0 ? Object.fromEntries(kept) : undefined, changed);
        },
      }),
    ),
  );
}

/** Drops what was typed into one item of the list at path, and moves that of the later ones up. @param {Mistake[]} mistakes @param {string} path @param {number} removed */
const withoutItem = (mistakes, path, removed) =>
  mistakes.flatMap((one) => {
    if (!isWithin(one.path, path)) return [one];
    const [index, ...rest] = one.path.slice(path.length + 1).split("/");
    if (Number(index) === removed) return [];
    return [Number(index) > removed ? { ...one, path: [path, Number(index) - 1, ...rest].join("/") } : one];
  });

/** @param {FieldProps} props */
function items(props) {
  const { label, path, schema, value, onChange, typing } = props;
  const list = Array.isArray(value) ? value : Array.isArray(schema.default) ? schema.default : [];
  const inner = schema.items ?? {};
  const empty = inner.type === "object" ? {} : inner.type === "string" ? "" : null;
  // The length makes each addition and each removal a step of its own in the history.
  const step = `${path}#${list.length}`;
  /** @param {number} index */
  const remove = (index) => {
    typing.change(step, (mistakes) => withoutItem(mistakes, path, index));
    onChange(list.length > 1 || schema.default ? list.toSpliced(index, 1) : undefined, step);
  };
  return [
    list.map((item, index) =>
      h(
        "div",
        { class: "item" },
        schemaField({
          ...props,
          label: `${label} ${index + 1}`,
          path: `${path}/${index}`,
          schema: inner,
          value: item ?? undefined,
          required: false,
          onChange: (next, changed) => onChange(list.with(index, next ?? empty), changed),
        }),
        iconButton("close", `Remove ${label} ${index + 1}`, () => remove(index)),
      ),
    ),
    button(`Add to ${label}`, () => onChange([...list, empty], step), { icon: "plus", class: "quiet" }),
  ];
}

/** An object or a list. Its JSON reaches what its fields cannot: an expression for the whole, or a field that the schema lacks. @param {FieldProps} props */
function Compound(props) {
  const { label, path, schema, value, required, typing, strict } = props;
  const [wantsJSON, setWantsJSON] = useState(false);
  const fits =
    value === undefined ||
    (schema.items
      ? Array.isArray(value)
      : isObject(value) && Object.keys(value).every((key) => Object.hasOwn(schema.properties ?? {}, key)));
  // A mistake is shown only by the view that it was typed into.
  const mistake = typing.mistakes.find((one) => isWithin(one.path, path));
  const asJSON = mistake ? mistake.path === path : wantsJSON || !fits;
  const json = () =>
    h(
      "div",
      // Once in the text, it stays there, or a value that came to fit would take the field from under the cursor.
      { class: "unlabelled", onFocusIn: () => setWantsJSON(true) },
      h(Typed, { ...props, schema: {}, notation: strict ? strictly(loose, schema, label) : loose, lines: 3 }),
    );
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
        disabled: !fits || mistake !== undefined,
        onClick: () => setWantsJSON(!wantsJSON),
      },
      "JSON",
    ),
    schema.description && h("small", null, schema.description),
    asJSON ? json() : schema.items ? items(props) : properties(props),
  );
}

/** @param {FieldProps} props @returns {VNode} */
export function schemaField(props) {
  const { label, path, schema, value, onChange, required, expressions, strict } = props;
  if (schema.properties || schema.items) return h(Fragment, null, h(Compound, props));
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices && !expressions && (value === undefined || choices.some((choice) => choice === value))) {
    /** @type {[string, string][]} */
    const options = [
      ["", schema.default === undefined ? "Not set" : `Default: ${bare(schema.default)}`],
      ...choices.map((choice) => /** @type {[string, string]} */ ([bare(choice), bare(choice)])),
    ];
    /** @param {string} text */
    const choose = (text) =>
      onChange(
        choices.find((choice) => bare(choice) === text),
        `${path}#${text}`,
      );
    return h(Fragment, null, field(label, select(label, bare(value), options, choose), schema.description, required));
  }
  const notation = schema.type === "string" ? verbatim : loose;
  const description =
    [schema.description, choices && `One of ${choices.join(", ")}.`].filter(Boolean).join(" ") ||
    (schema.type ? undefined : "JSON, or text.");
  // Every field can take several lines, because an input would drop the line breaks of what is pasted into it.
  const lines = /^(script|template|body|description)$/.test(label) ? 4 : 1;
  return h(
    Fragment,
    null,
    h(Typed, { ...props, schema: { ...schema, description }, notation: strict ? strictly(notation, schema, label) : notation, lines }),
  );
}
