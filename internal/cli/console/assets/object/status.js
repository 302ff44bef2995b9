// @ts-check
// An object's status, and what has happened to it.
/** @import {ComponentChildren} from "preact" */
/** @import {Live} from "../live.js" */
/** @import {Change, Detail, Member, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { call, objectPath } from "../api.js";
import { dateAndTime, forPage, kindName, length, memory, number, took, words } from "../format.js";
import { useLoad } from "../hooks.js";
import { findRow } from "../live.js";
import { linkTo } from "../route.js";
import { savings, sleepers, wakes } from "../sleep.js";
import { axis, strip, useSpan } from "../timeline.js";
import { address, badge, blank, card, table, unavailable, when } from "../widgets.js";

const holdNames = new Map([
  ["woken", "Awake"],
  ["suspended", "Stopped"],
  ["keepAwake", "Awake, by a lease"],
]);

/** @param {Live} live @param {Row} row @param {number} now @param {[string, string][]} more */
function facts(live, row, now, more) {
  const { power } = row,
    times = wakes(row).slice(-5).reverse();
  const saved = savings(
    row.kind === "Environment"
      ? sleepers(live.rows).filter((one) => one.namespace === row.namespace && one.environment === row.name)
      : [row],
    now,
  );
  const doze = power?.doze;
  const dozed = saved.dozingMillis > 0 ? ` and ${length(saved.dozingMillis)} of dozing` : "";
  /** @type {[string, ComponentChildren][]} */
  const all = [
    ["State", `${words(row.state)}${row.since ? ` for ${length(now - row.since)}` : ""}`],
    ["Address", address(row.address)],
    ["Owner", row.owner],
    ["Ends", row.expires && [dateAndTime(row.expires), ", ", when(row.expires, now)]],
    ...more.map(([label, value]) => /** @type {[string, string]} */ ([label, forPage(value)])),
    ["Sleeps", power && whenItSleeps(power.sleepsAfter)],
    ["Dozing", doze && doze.pods > 0 && `holding ${memory(doze.residentMemoryMiB)} of ${memory(doze.awakeMemoryMiB)}`],
    ["Notes", doze?.notes?.map((note) => h("p", null, note))],
    ["Last wake", power?.lastWake && [power.lastWake, ", ", when(power.lastWakeAt, now)]],
    ["Wake times", times.map((wake) => took(wake.took)).join(", ")],
    ["Freed now", saved.freedCPU + saved.freedMiB > 0 && `${number(saved.freedCPU)} CPU and ${memory(saved.freedMiB)}`],
    [
      "Saved",
      saved.millis + saved.dozingMillis > 0 &&
        `${number(saved.cpuHours)} CPU-hours and ${number(saved.gibHours)} GiB-hours, in ${length(saved.millis)} of sleep${dozed}`,
    ],
  ];
  return h(
    "dl",
    { class: "card facts" },
    all.map(([label, value]) => value && h("div", null, h("dt", null, label), h("dd", null, value))),
  );
}

/** @param {Live} live @param {string} namespace @param {Member} member */
function memberCells(live, namespace, member) {
  const row = findRow(live, { kind: member.kind, namespace, name: member.objectName });
  return [
    row ? h("a", { href: linkTo(row) }, member.name) : member.name,
    kindName(member.kind),
    member.state && badge(member.state),
    member.needs?.join(", "),
    member.why ? forPage(member.why) : address(member.url ?? member.address),
  ];
}

const day = 24 * 3600_000;

/** @param {{row: Row, now: number}} props */
function OwnTimeline({ row, now }) {
  const { value: recorded = [] } = useLoad(() => /** @type {Promise<Change[]>} */ (call("GET", objectPath(row, "history"))), [row.uid]);
  // The row has the latest changes, and the record those before them.
  const firstKnown = row.history?.[0]?.at ?? now;
  const whole = { ...row, history: [...recorded.filter((change) => change.at < firstKnown), ...(row.history ?? [])] };
  const { span, control } = useSpan([whole], now, recorded.length > 0 ? [7 * day, 30 * day] : []);
  return h(
    "section",
    { class: "card padded own-timeline" },
    h("div", { class: "bar" }, h("h2", null, "Awake and asleep"), control),
    strip(whole, span, now),
    axis(span, now),
  );
}

/** @param {{live: Live, row: Row, detail: Detail, now: number}} props */
export function Status({ live, row, detail, now }) {
  const { members, machines, workloads, exceptions, holds, conditions } = detail;
  return h(
    Fragment,
    null,
    facts(live, row, now, detail.facts ?? []),
    row.power && h(OwnTimeline, { row, now }),
    machines &&
      card(
        "Machines",
        table(
          ["Machine", "Namespace", "State", "Why"],
          machines.map((one) => [h("a", { href: linkTo(one) }, one.name), one.namespace, badge(one.state, one.trouble), forPage(one.why)]),
        ),
      ),
    members &&
      card(
        "Members",
        table(
          ["Member", "Kind", "State", "Needs", "Address, or why not"],
          members.map((member) => memberCells(live, row.namespace, member)),
        ),
      ),
    workloads &&
      card(
        "Workloads",
        table(
          ["Workload", "State", "Starts after", "Why"],
          workloads.map((one) => [one.workload, badge(one.state, one.state === "Failed"), one.startsAfter?.join(", "), one.why]),
        ),
      ),
    exceptions &&
      card(
        "Exceptions",
        table(
          ["Object", "Why"],
          exceptions.map((one) => [one.object, one.message]),
        ),
      ),
    holds &&
      card(
        "Holds",
        table(
          ["Held", "By", "Reason", "Ends"],
          holds.map((hold) => [holdNames.get(hold.list), hold.actor, hold.reason, when(hold.until, now) || "on resume"]),
        ),
      ),
    conditions &&
      card(
        "Conditions",
        table(
          ["Type", "Status", "Reason", "Message", "Changed"],
          conditions.map((one) => [
            one.type,
            badge(one.status, one.status === "True" && (one.type === "Stalled" || one.type === "Failed")),
            one.reason,
            forPage(one.message),
            when(one.lastTransitionTime, now),
          ]),
        ),
      ),
  );
}

/** @param {Detail} detail @param {number} now */
export function events({ events: found, eventsFailure }, now) {
  if (eventsFailure) return unavailable(eventsFailure);
  if (!found) return blank("moon", "No events", "Kubernetes keeps events for a short while, by default an hour.");
  return h(
    "div",
    { class: "card" },
    table(
      ["When", "Reason", "Message"],
      found.map((event) => [when(event.at, now), badge(event.reason, event.warning), forPage(event.message)]),
    ),
  );
}

/** @param {string | undefined} after */
function whenItSleeps(after) {
  if (!after) return "never, as it has no spec.sleep";
  return after === "never" ? "only when it is asked to" : `after ${after} unused`;
}
