// What the page asks of its worker, and the events that the worker sends back as JSON.

export type Request = { type: "run"; isQuick: boolean; isSmall: boolean; browser: string } | { type: "inspect"; file: File };

export type Backend = "cpu" | "wgpu";

export interface About {
  name: string;
  driver: string;
  isSoftware: boolean;
  f32: "native" | "guarded" | "integer";
  f64: About["f32"];
}

export interface Finding {
  skipped: boolean;
  message: string;
  /** The case, as a file for `lockstride conform`. */
  file: string;
}

export interface Timing {
  backend: Backend;
  seconds: number;
  digest: string;
}

/** Where a field may be a string instead, that tells why the usual value is missing. */
export type Event =
  | { type: "device"; backend: Backend; about: About | string }
  | { type: "suites"; suites: { name: string; cases: number }[] }
  | { type: "case"; suite: string; backend: Backend; name: string; finding: Finding | null }
  | { type: "report"; text: string }
  | { type: "bench"; name: string; timings: Timing[] | string }
  | { type: "reading" }
  | { type: "pattern"; shape: [number, number]; entries: number; grid: [number, number]; counts: number[] }
  | { type: "product"; columns: number; timings: Timing[] }
  | { type: "done"; request: Request["type"]; error: string | null }
  | { type: "fatal"; message: string };

export type EventOf<Type> = Extract<Event, { type: Type }>;
