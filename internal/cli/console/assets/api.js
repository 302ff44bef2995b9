// @ts-check
// Calls to the console's server.
/** @import {Failure, Ref, Session} from "./types.js" */
import { parse } from "./json.js";
import { noNamespace } from "./route.js";

/** A failed call. Its status is zero if the server did not answer. */
export class Refusal extends Error {
  /** @param {Failure} failure */
  constructor(failure) {
    super(failure.message);
    this.status = failure.status;
    this.signIn = failure.signIn;
  }
}

/** @param {unknown} thrown @returns {Failure} */
export const failureOf = (thrown) =>
  thrown instanceof Refusal ? thrown : { status: 400, message: thrown instanceof Error ? thrown.message : String(thrown) };

let token = "";

/** Takes the token out of the address, so that no bookmark or screenshot has it, and keeps it for other tabs. */
export async function signIn() {
  const given = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (given) history.replaceState(null, "", "#/");
  token = given ?? localStorage.getItem("token") ?? "";
  return refreshSession();
}

/** @type {string | undefined} */
let user;

/** Takes up the token of a session that was begun in another tab. If that is someone else's, the page starts afresh. */
export async function refreshSession() {
  const session = /** @type {Session} */ (await call("GET", "/api/session"));
  if (user && user !== session.user) location.reload();
  user = session.user;
  token = session.token;
  // The shared console gives its token to whoever has the session's cookie.
  if (!session.user) localStorage.setItem("token", token);
  return session;
}

/** The address at which to sign in, and come back to this page. */
export const signInAddress = () => `/auth/login?${new URLSearchParams({ return: `/${location.hash}` })}`;

/** @param {string} method @param {string} url @param {object} [body] */
async function request(method, url, body) {
  const response = await fetch(url, { method, headers: { Authorization: `Bearer ${token}` }, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal({ status: 0, message: "the console does not answer; check that it still runs" });
  });
  if (response.ok) return response;
  throw new Refusal(await response.json().catch(() => ({ status: response.status, message: response.statusText })));
}

/** @template Reply @param {string} method @param {string} url @param {object} [body] @returns {Promise<Reply>} */
export const call = async (method, url, body) => /** @type {Reply} */ (parse(await (await request(method, url, body)).text()));

/** @param {string} url */
export const fetchFile = async (url) => (await request("POST", url)).blob();

/** @param {...string} parts */
export const path = (...parts) => `/api/${parts.map(encodeURIComponent).join("/")}`;

/** @param {Ref} ref @param {...string} more */
export const objectPath = (ref, ...more) => path("objects", ref.kind, ref.namespace || noNamespace, ref.name, ...more);

/** @param {Ref} ref @param {...string} more */
export const flowPath = (ref, ...more) => path("flows", ref.namespace, ref.name, ...more);

/** @param {string} url */
export function openSocket(url) {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}${url}`, ["dormouse.console.v1", token]);
  socket.binaryType = "arraybuffer";
  return socket;
}

/**
 * Opens a stream of bytes. Once it has been closed from here, nothing more is called.
 * @param {string} url @param {(bytes: Uint8Array) => void} onBytes @param {(failure?: Failure) => void} onEnd
 */
export function openStream(url, onBytes, onEnd) {
  const socket = openSocket(url);
  /** @type {Failure | undefined} */
  let failure;
  socket.onmessage = ({ data }) => (typeof data === "string" ? ({ failure } = JSON.parse(data)) : onBytes(new Uint8Array(data)));
  socket.onclose = ({ wasClean }) =>
    onEnd(failure ?? (wasClean ? undefined : { status: 0, message: "the connection to the console was lost" }));
  return {
    /** @param {string} text */
    send: (text) => socket.readyState === WebSocket.OPEN && socket.send(new TextEncoder().encode(text)),
    close() {
      socket.onmessage = socket.onclose = null;
      socket.close();
    },
  };
}

/** @param {Blob} content @param {string} name */
export function saveFile(content, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
