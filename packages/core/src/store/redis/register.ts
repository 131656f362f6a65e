import type { Acknowledgements } from '@tiercel/invalidation/internal'

/** The register of strong readers, as a script has read it. */
export type Register = [age: number, longest: number, readers: [instance: string, left: number][]]

/** Waits until no other reader can be using what a message dropped. `strong` is the longest registration that we know of. */
export function awaitReaders(
  acks: Acknowledgements,
  [age, longest, readers]: Register,
  { instance, strong }: { instance: string; strong: number },
): Promise<void> {
  const others = new Map(readers.filter(([reader]) => reader !== instance))
  // A young register may lack a reader whose entry in an older one has not run out.
  return acks.wait({ readers: others, incompleteFor: Math.max(strong, longest) - age })
}
