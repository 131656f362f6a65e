import type { Advice } from '../../api/advice.js'
import type { KeyId } from '../../keys/key.js'
import type { WriteListener } from '../../local/history.js'
import type { LoadParts } from '../../read/parts.js'

export interface SampleParts extends Pick<LoadParts, 'policy' | 'clock' | 'counts' | 'tags'> {
  readonly name: string
  readonly hasRedis: boolean
}

/** A sample of one cache's traffic. */
export class Sample implements WriteListener {
  constructor(private readonly parts: SampleParts) {}

  wrote(_id: KeyId): void {}

  cleared(): void {}

  reset(): void {}

  /** What `tiercel advise` needs of this instance. */
  report(): object {
    return this.advice()
  }

  advice(): Advice {
    return { cache: this.parts.name }
  }
}
