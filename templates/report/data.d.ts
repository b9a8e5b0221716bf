// The page's data, as cargo-leak/src/report/html.rs writes it.

interface Data { about: string; checks: Check[] }

interface Check {
  name: string; kind: string; verdict: string; ok: boolean; accepted: boolean; seconds: number;
  result: string; complaint: string | null; baseline_diff?: string; bits?: Bits;
  findings: Finding[]; labels?: Label[]; notes?: string[]; exhibits?: Exhibit[];
  setting: Record<string, string>; declared: Site;
}

interface Finding extends Site {
  kind: string; subject: string; message: string; detail: string; help: string | null;
  speculative: boolean; accepted?: boolean;
  labels?: Label[]; frames?: Frame[]; notes: string[]; exhibits?: Exhibit[];
}

interface Bits { lower: number; upper: number }
interface Site { file: string | null; line: number | null; source?: { first_line: number; lines: string[] } }
interface Label extends Site { text: string }
interface Frame extends Site { function: string; inlined: boolean }

type Exhibit = Runs | Histogram | Registers | Faults | Waveform;
interface Runs { type: "runs"; rows: [string, string, string][] }
interface Histogram { type: "histogram"; title: string; bars: [string, number][] }
interface Registers { type: "registers"; registers: { name: string; offset: number; fields: Field[] }[] }
interface Field { name: string; lsb: number; width: number; access: string }
interface Faults { type: "faults"; first_cycle: number; legend: [string, string][]; rows: [string, string][] }
interface Waveform { type: "waveform"; first_cycle: number; failing_cycle: number; signals: [string, string[]][] }

type Group = "failed" | "accepted" | "passed" | "skipped";
type Leaf = Node | string | false | null | undefined;
type Child = Leaf | Leaf[];
