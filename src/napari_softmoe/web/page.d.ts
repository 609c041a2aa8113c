// What contents.py tells the page, and what entries.py takes from it.
import type Viewer from "openseadragon";

declare global {
  const OpenSeadragon: typeof Viewer;
  const ROUND: Round;

  type Part = "grade" | "comment" | "flagged";
  type XY = [number, number];

  interface Grade {
    grade: string | null;
    reason: string;
    comment: string;
    flagged: boolean;
  }

  type SavedGrades = Record<string, Grade & { time: string; revision: number }>;

  interface BlindCase {
    alias: string;
    heatmap_hash: string;
    caption: string;
  }

  interface Answer {
    key: string;
    grade: string;
    reason: string;
    title: string;
    words: string;
    rubric: string;
  }

  interface Round {
    kind: "link" | "folder";
    round: string;
    rater: string;
    rater_key: string;
    cases: BlindCase[];
    grades: SavedGrades;
    answers: Answer[];
    colours: { shows: "probability" | "rank"; stops: number[]; rgba: number[][]; opacity: number };
    notice: string;
    settle_s: number;
    double_s: number;
    undo_steps: number;
    max_comment: number;
    time: string;
  }

  /** Positions are in level-0 pixels of the slide. */
  interface CaseDescription {
    width: number;
    height: number;
    mpp: number;
    tiles: {
      folder: string;
      width: number;
      height: number;
      downsample: number;
      levels: number;
      tile_px: number;
      glass: string[];
    };
    heat_px: number;
    outline: number[][];
    hotspots: XY[];
    refusals: Record<string, string>;
  }

  interface Box {
    left: number;
    top: number;
    right: number;
    bottom: number;
  }

  /** The part of the slide that a canvas shows, and how many of its CSS pixels a pixel of the slide takes. */
  interface Frame extends Box {
    scale: number;
  }

  interface LoadedCase extends CaseDescription {
    heat: HTMLImageElement;
    overview: HTMLImageElement;
    rings: (Box & { points: number[] })[];
  }

  interface Look {
    fill: boolean;
    outline: boolean;
    opacity: number;
  }

  interface Entry extends Grade {
    request_id: string;
    case: string;
    heatmap_hash: string;
    parts: Part[];
    time: string;
    seconds: number;
    display: object;
  }

  /** Without a `problem`, the entry is safe. */
  interface Receipt {
    problem?: string;
    delayed?: boolean;
  }

  /** Where grades go: to the server, or into the browser. It fires "change". */
  interface Keeper extends EventTarget {
    /** The word for an entry that is safe. */
    readonly safeWord: string;
    /** What keeps entries from being safe at the moment, if anything does. */
    readonly trouble: string;
    /** Whether leaving the page would leave grades behind that the study does not have. */
    readonly hasUndelivered: boolean;
    readonly finishedWords: string;
    gradeOf(alias: string): Grade;
    isWaiting(alias: string): boolean;
    /** Returns a time that is later than all that the rater has seen of a case. */
    timeFor(alias: string): string;
    keep(entry: Entry): Promise<Receipt>;
    noteShowing(alias: string): Promise<void>;
  }
}
