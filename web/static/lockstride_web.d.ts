// The module that wasm-bindgen makes of `../src`.

export default function load(): Promise<unknown>;
export function describe(): Promise<void>;
export function conform(isQuick: boolean, browser: string): Promise<string>;
export function bench(isSmall: boolean): Promise<void>;
export function inspect(name: string, bytes: Uint8Array): Promise<void>;
