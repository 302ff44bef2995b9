// @ts-check
// The page's copy of what the server watches.
/** @import {Failure, Link, Ref, Row, Source, Update} from "./types.js" */
import { useEffect, useState } from "preact/hooks";
import { failureOf, openSocket, refreshSession } from "./api.js";

/** @typedef {{rows: Row[], sources: Source[], link: Link, loading: boolean, lost?: Failure, namespaces?: string[], noRights?: boolean}} Live The rows are in the order of namespace and name. */

/** @param {Row} a @param {Row} b */
function byPlace(a, b) {
  if (a.namespace !== b.namespace) return a.namespace < b.namespace ? -1 : 1;
  if (a.name !== b.name) return a.name < b.name ? -1 : 1;
  return a.kind < b.kind ? -1 : 1;
}

/** @param {(change: Partial<Live>) => void} tell */
function follow(tell) {
  /** @type {Map<string, Row>} */
  const rows = new Map();
  const socket = openSocket("/api/live");
  socket.onmessage = ({ data }) => {
    /** @type {Update} */
    const update = JSON.parse(data);
    if (!update.rows) return;
    if (update.reset) rows.clear();
    for (const row of update.rows) rows.set(row.uid, row);
    for (const uid of update.gone) rows.delete(uid);
    // The page is drawn once the rest has come.
    if (update.more) return;
    tell({
      rows: [...rows.values()].sort(byPlace),
      sources: update.sources,
      link: update.link,
      namespaces: update.namespaces,
      noRights: update.noRights,
      loading: update.sources.some((s) => s.loading),
      lost: undefined,
    });
  };
  // A closed socket does not say whether the server has gone or has another token. A call does.
  const retry = () =>
    refreshSession().then(
      () => follow(tell),
      (thrown) => {
        const lost = failureOf(thrown);
        // Whoever comes to this screen after a sign-out must see nothing.
        tell(lost.signIn ? { lost, rows: [] } : { lost });
        setTimeout(retry, 2000);
      },
    );
  socket.onclose = () => setTimeout(retry, 500);
}

export function useLive() {
  const [live, setLive] = useState(/** @type {Live} */ ({ rows: [], sources: [], link: {}, loading: true }));
  useEffect(() => follow((change) => setLive((before) => ({ ...before, ...change }))), []);
  return live;
}

/** @param {Live} live @param {Ref} ref */
export const findRow = (live, ref) =>
  live.rows.find((row) => row.name === ref.name && row.kind === ref.kind && row.namespace === ref.namespace);

/** Says whether the user may watch only single namespaces. @param {Live} live */
export const isConfined = (live) => live.sources.some((source) => source.namespace && source.kind !== "Event");

/** @param {Live} live */
export const namespacesOf = (live) =>
  [...new Set([...[...live.rows, ...live.sources].map((one) => one.namespace), ...(live.namespaces ?? [])])].filter(Boolean).sort();
