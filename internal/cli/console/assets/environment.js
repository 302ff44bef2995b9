// @ts-check
// The form that creates an Environment from a template.
/** @import {Live} from "./live.js" */
/** @import {Parameter, Template} from "./types.js" */
import { Fragment, h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { call, path } from "./api.js";
import { useAction, useLoad } from "./hooks.js";
import { bare } from "./json.js";
import { namespacesOf } from "./live.js";
import { linkTo, wayOnward } from "./route.js";
import { blank, failed, field, loading, notice, onForm, submit, unavailable } from "./widgets.js";

/** Offers the namespaces that are known, and takes any. @param {Live} live @param {string} value @param {(value: string) => void} choose */
export const namespaceField = (live, value, choose) =>
  field("Namespace", [
    h("input", {
      name: "namespace",
      list: "namespaces",
      required: true,
      defaultValue: value,
      onChange: (event) => event.currentTarget.value && choose(event.currentTarget.value),
    }),
    h(
      "datalist",
      { id: "namespaces" },
      namespacesOf(live).map((name) => h("option", { value: name })),
    ),
  ]);

/** @param {number} longest */
export const nameField = (longest) =>
  field(
    "Name",
    h("input", { name: "name", required: true, maxLength: longest, pattern: "[a-z]([\\-a-z0-9]*[a-z0-9])?", autocomplete: "off" }),
    `Up to ${longest} lower-case letters, digits and dashes, starting with a letter.`,
    true,
  );

/** @param {Parameter} parameter */
function parameterField({ name, type, description, default: fallback, enum: allowed, pattern }) {
  const required = fallback === undefined,
    choices = allowed ?? (type === "boolean" ? [true, false] : undefined),
    key = `parameter:${name}`;
  const control = choices
    ? h(
        "select",
        { name: key, required },
        h("option", { value: "" }, required ? "Choose…" : `Default: ${bare(fallback)}`),
        choices.map((choice) => h("option", { value: bare(choice) }, bare(choice))),
      )
    : h("input", {
        name: key,
        required,
        placeholder: bare(fallback),
        autocomplete: "off",
        ...(type === "integer" && { inputMode: "numeric", pattern: "-?(0|[1-9][0-9]*)", title: "A whole number" }),
      });
  // The pattern is Go's, which a browser may read otherwise, so the server checks it.
  return field(name, control, [description, pattern && `It must match ${pattern}`].filter(Boolean).join(" "), required);
}

/** @param {{namespace: string, template: Template, typed: Map<string, string>}} props */
function Form({ namespace, template, typed }) {
  const action = useAction();
  // What was typed outlasts a change of the namespace or of the template.
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useLayoutEffect(() => {
    for (const [name, text] of typed) {
      const control = form.current?.elements.namedItem(name);
      if (control instanceof HTMLInputElement || control instanceof HTMLSelectElement) control.value = text;
    }
  }, []);
  /** @param {Event} event */
  const onInput = ({ target }) => (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) && typed.set(target.name, target.value);
  const create = onForm((text) =>
    action.run(async () => {
      // A field that is left empty is left out, so it follows the template's default.
      const parameters = Object.fromEntries(
        (template.parameters ?? []).map(({ name }) => [name, text(`parameter:${name}`)]).filter(([, given]) => given),
      );
      const goTo = wayOnward();
      /** @type {string} */
      const name = await call("POST", path("templates", namespace, template.name, "environments"), {
        name: text("name"),
        ttl: text("ttl"),
        parameters,
      });
      goTo(linkTo({ kind: "Environment", namespace, name }));
    }),
  );
  return h(
    "form",
    { ref: form, class: "card padded", onSubmit: create, onInput },
    template.mistake && notice("warning", `This template has a mistake: ${template.mistake}`),
    nameField(40),
    template.parameters?.map(parameterField),
    field(
      "Lifetime",
      h("input", { name: "ttl", placeholder: template.ttl ?? template.maxTTL ?? "It stays until it is deleted", autocomplete: "off" }),
      `Such as 90m, 12h or 3d${template.maxTTL ? `; at most ${template.maxTTL}` : ""}. It is then deleted, with its data.`,
    ),
    failed(action.failure),
    h("div", { class: "actions" }, h("a", { class: "button", href: "#/" }, "Cancel"), submit("Create", action.busy)),
  );
}

/** @param {{namespace: string, typed: Map<string, string>, chosen: string, setChosen: (name: string) => void}} props */
function Templates({ namespace, typed, chosen, setChosen }) {
  const { value: templates, failure } = useLoad(() => /** @type {Promise<Template[]>} */ (call("GET", path("templates", namespace))), []);
  if (!templates) return failure ? unavailable(failure) : loading();
  const template = templates.find(({ name }) => name === chosen) ?? templates[0];
  if (!template)
    return blank(
      "Environment",
      "No templates",
      `An Environment is made from an EnvironmentTemplate, and the namespace ${namespace} has none.`,
    );
  return h(
    Fragment,
    null,
    h(
      "fieldset",
      { class: "templates" },
      h("legend", { class: "label" }, "Template"),
      templates.map(({ name, description, members }) =>
        h(
          "label",
          { class: "card" },
          h("input", { type: "radio", name: "template", checked: name === template.name, onChange: () => setChosen(name) }),
          h(
            "div",
            null,
            h("strong", null, name),
            h("p", null, description),
            h(
              "div",
              { class: "chips" },
              members.map((member) => h("span", null, member)),
            ),
          ),
        ),
      ),
    ),
    h(Form, { key: template.name, namespace, template, typed }),
  );
}

/** @param {{live: Live, home: string}} props */
export function NewEnvironment({ live, home }) {
  const [namespace, setNamespace] = useState(home);
  const [chosen, setChosen] = useState("");
  const typed = useRef(/** @type {Map<string, string>} */ (new Map())).current;
  return h(
    "div",
    { class: "narrow" },
    h("h1", null, "New environment"),
    namespaceField(live, home, setNamespace),
    h(Templates, { key: namespace, namespace, typed, chosen, setChosen }),
  );
}
