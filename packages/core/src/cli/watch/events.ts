import type { Invalidation as Message } from '@tiercel/invalidation/internal'
import { OPERATION_NAMES } from '../../features/explain/explainer.js'
import { splitId } from '../../keys/address.js'
import type { KeyId } from '../../keys/key.js'
import { cacheOfTag, readUsersTag } from '../../keys/tags.js'
import { Operation, REPEATED } from '../../store/store.js'

/** What a message does, in its sender's terms. With neither keys nor tags it ends the whole cache, or all caches. */
export interface Change {
  readonly cache?: string | undefined
  /** `marker` is the start of a write; `update` is its end. */
  readonly operation: string
  readonly scope?: string | undefined
  readonly keys?: KeyId[]
  readonly tags?: string[]
}

const MARKER = 'marker'

export function changesOf(message: Message): Change[] {
  if (message.kind === 'epoch') return [{ operation: 'clear' }]
  const changes = new Map<string, Change>()
  const add = (change: Change): Change => {
    const name = JSON.stringify([change.cache, change.operation, change.scope])
    const known = changes.get(name) ?? change
    changes.set(name, known)
    return known
  }
  if (message.kind === 'keys') {
    const { cache, keys, operations = Operation.invalidate } = message
    if (operations === REPEATED) return []
    for (const [index, id] of keys.entries()) {
      const letter = operations.charAt(index) || operations
      const operation = letter === Operation.mark ? MARKER : (OPERATION_NAMES[letter] ?? 'invalidate')
      const { scope, bare } = splitId(id)
      add({ cache, operation, scope, keys: [] }).keys?.push(bare)
    }
    return [...changes.values()]
  }
  for (const tag of message.tags) {
    const cache = cacheOfTag(tag)
    if (cache !== undefined) add({ cache, operation: message.isMarked ? MARKER : 'clear' })
    // A user's tag is sent in several forms, of which these say whose it is: one tenant's, or every tenant's.
    else if (/^[sa]/.test(tag)) {
      const name = readUsersTag(tag)
      const scope = tag.startsWith('s') ? JSON.parse(tag.slice(1, -name.length)) : undefined
      add({ operation: message.isMarked ? MARKER : 'invalidate', scope, tags: [] }).tags?.push(name)
    }
  }
  return [...changes.values()]
}
