import { after } from '@tiercel/invalidation'
import type { Address } from '../keys/address.js'
import { Seen } from '../remote/scripts/claim.js'
import { Filling } from './filling.js'
import { watchTags } from './from-source.js'
import type { Call, Load } from './load.js'
import type { Parts } from './parts.js'
import type { Reader } from './reader.js'

export interface Reserved {
  readonly isLeased: boolean
  fill(value: unknown, call: Pick<Call, 'expireAfterWrite'>): Promise<boolean>
  release(): void
}

/** Claims a lease for a load that its caller drives, without waiting for another's. False if it got none. */
export async function claimNow(
  { tier, undelivered, holdings }: Parts,
  load: Load,
  seen: string,
): Promise<boolean> {
  if (!load.isRegistered || undelivered.covers(load.id)) return false
  const claim = await tier.claim(load.id, seen)
  if (claim.kind === 'granted') holdings.grant(load, claim.lease)
  return claim.kind === 'granted'
}

/** A load whose loader is the caller's own code, between this call and `fill`. */
export async function reserve(
  parts: Parts,
  reader: Reader,
  address: Address,
  call: Call | undefined,
): Promise<Reserved> {
  const { holdings, entries, policy } = parts
  const load = reader.open(address, 'known', call)
  const isLeased = await claimNow(parts, load, Seen.anything)
  load.begin()
  watchTags(parts, load)
  let isOpen = true
  const close = (): boolean => {
    const wasOpen = isOpen
    isOpen = false
    cancel()
    return wasOpen
  }
  const release = (): void => {
    if (close()) holdings.finish(load, undefined)
  }
  const cancel = after(policy.loadTimeout, release, { unref: true })
  return {
    isLeased,
    release,
    async fill(value, given) {
      if (!close()) return false
      let filling: Filling
      try {
        filling = new Filling(parts, load, entries.draft(load, value, { ...call, ...given }))
      } catch (error) {
        holdings.finish(load, undefined)
        throw error
      }
      const fill = await filling.send()
      const isCurrent = load.isRegistered
      filling.finish(fill)
      return isCurrent && (!isLeased || fill === 'stored')
    },
  }
}
