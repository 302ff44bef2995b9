// @ts-check
// What the server sends. The Go types of the same names, in internal/cli/console and api/v1alpha1, say what the fields mean.

/** @typedef {null | boolean | number | string | JsonArray | JsonObject} Json */
/** @typedef {Json[]} JsonArray */
/** @typedef {{[key: string]: Json | undefined}} JsonObject */
/** @typedef {{status: number, message: string, signIn?: boolean}} Failure */
/** @typedef {{token: string, context: string, namespace: string, filter: string, user?: string, groups?: string[]}} Session The user is set in the shared console. */

/** @typedef {{kind: string, namespace: string, name: string}} Ref */
/** @typedef {{state: string, at: number, exact?: boolean}} Change */
/** @typedef {{seconds: number, dozingSeconds?: number, cpuMilliSeconds: number, memoryMiBSeconds: number}} Savings */
/** @typedef {{pods: number, awakeMemoryMiB: number, residentMemoryMiB: number, notes?: string[]}} Doze */
/**
 * @typedef {object} Power
 * @property {string} [sleepsAfter]
 * @property {string} [lastWake]
 * @property {number} [lastWakeAt]
 * @property {Savings} [saved]
 * @property {number} [freedMilliCPU]
 * @property {number} [freedMemoryMiB]
 * @property {number} [freedSince]
 * @property {Doze} [doze]
 */
/**
 * @typedef {Ref & {uid: string, version: string, events?: number, state: string, why?: string, since?: number, address?: string,
 *   trouble?: boolean, environment?: string, owner?: string, expires?: number, power?: Power, history?: Change[]}} Row
 */
/** @typedef {{kind: string, namespace: string, loading?: boolean, failure?: Failure}} Source */
/** @typedef {{user?: string, failure?: Failure}} Link */
/** @typedef {{reset?: boolean, more?: boolean, rows: Row[], gone: string[], sources: Source[], link: Link, namespaces?: string[], noRights?: boolean}} Update */

/** @typedef {{type: string, status: string, reason: string, message: string, lastTransitionTime: string}} Condition */
/** @typedef {{list: string, actor: string, reason?: string, until?: string}} Hold */
/** @typedef {{at: number, warning?: boolean, reason: string, message: string}} ClusterEvent */
/** @typedef {{task: string, device: string, jobName: string, result: string, message?: string, startTime: string, endTime?: string}} TaskRun */
/** @typedef {{name: string, kind: string, objectName: string, needs?: string[], state?: string, why?: string, address?: string, url?: string}} Member */
/** @typedef {{workload: string, state: string, why?: string, startsAfter?: string[]}} Workload */
/** @typedef {{object: string, message: string}} Exception */
/**
 * @typedef {{row: Row, can: string[], facts?: [string, string][], machines?: Row[], yaml: string, conditions?: Condition[], holds?: Hold[], events?: ClusterEvent[], eventsFailure?: Failure,
 *   runs?: TaskRun[], runsFailure?: Failure, members?: Member[], workloads?: Workload[], exceptions?: Exception[],
 *   snapshots?: Snapshot[], snapshotsFailure?: Failure}} Detail
 */
/** @typedef {{name: string, takenAt?: number, ready: boolean, why: string, restore?: "Pending" | "Done"}} Snapshot */

/** @typedef {{name: string, type?: string, description?: string, default?: Json, enum?: Json[], pattern?: string}} Parameter */
/** @typedef {{name: string, description?: string, parameters?: Parameter[], members: string[], ttl?: string, maxTTL?: string, mistake?: string}} Template */

/**
 * @typedef {{type?: string, description?: string, default?: Json, enum?: string[], minimum?: number, maximum?: number, items?: Schema,
 *   properties?: Record<string, Schema>, additionalProperties?: Schema, required?: string[]}} Schema
 */
/** @typedef {{name: string, source?: boolean, schema?: Schema}} Port */
/** @typedef {Record<string, Port[] | undefined>} Ports The ports of each node, by its name. */
/** @typedef {{name: string, module: string, description?: string, settings?: Schema, ports?: Port[]}} Offer */
/** @typedef {{name: string, component: string, module?: string, settings?: Json, expose?: Json}} FlowNode */
/** @typedef {{from: string, to: string, configuration?: Json, retryPolicy?: Json}} Edge */
/** @typedef {{nodes?: FlowNode[], edges?: Edge[]} & JsonObject} Spec */
/** @typedef {{uid?: string, generation?: number, spec: Spec}} Draft */
/** @typedef {{node?: string, edge?: string, message: string}} Problem */
/** @typedef {{runningGeneration?: number, endpoints?: {url: string, externalURL?: string}[]}} FlowStatus */
/** @typedef {Draft & {status: FlowStatus, ports: Ports, clusterProblems?: Problem[]}} StoredFlow */
/** @typedef {{problems?: Problem[], ports: Ports, yaml: string}} CheckedFlow */
/** @typedef {{name: string, finished: boolean, run?: string, message?: string}} SignalState */
/** @typedef {{id: string, parent?: string, node: string, port: string, edge?: string, start: string, end: string, attempts: number, error?: string, captured?: boolean, payload?: Json}} Span */
/**
 * @typedef {{id: string, state: string, generation?: number, trigger?: {node: string, summary?: string, statusCode?: number}, start: string,
 *   end: string, failures?: (Problem & {code?: string})[], storedFailures?: number, spans?: Span[]}} Run
 */
/** @typedef {{time: string, node: string, run: string, text: string}} Printed */
/** @typedef {Run & {steps: number, edges: string[]}} RunSummary */
/** @typedef {{runs: RunSummary[], printed?: Printed[], displayed?: Record<string, string>, capturedUntil: number, failure?: Failure}} RunList */

/**
 * @typedef {{name: string, runningHours: number, dozingHours: number, asleepHours: number, stoppedHours: number, cpuHours: number, gibHours: number,
 *   price: number, sleepPrice: number, dozePrice: number}} Line
 */
/**
 * @typedef {{from: string, to: string, by: string, until?: string, currency: string, meaning: string, labels: string[], lines: Line[],
 *   days: Line[], total: Line}} Report
 */
/** @typedef {Ref & {owner?: string, what: string, why: string}} Finding */
/** @typedef {{neverSleeps: Finding[], wokenSoon: Finding[], unused: Finding[]}} Advice */

export {};
