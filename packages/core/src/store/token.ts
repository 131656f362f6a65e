import { hash, randomBytes } from 'node:crypto'

export const TOKEN_BYTES = 16

const COUNT_DIGITS = 4
const FIRST = 36 ** (COUNT_DIGITS - 1)
const LAST = 36 ** COUNT_DIGITS - 1
let prefix = ''
let count = LAST

const INSTANCE_BYTES = 10
const CLAIM_DIGITS = TOKEN_BYTES - INSTANCE_BYTES
let claims = 0

/** What an instance's claim tokens start with. Only records hold it: the bus knows the instance by `holderOf` it. */
export function newInstanceSecret(): string {
  return randomBytes(INSTANCE_BYTES).toString('base64url').slice(0, INSTANCE_BYTES)
}

/** A token that leads to its instance, so that others can ask to be told when its lease ends. */
export function newClaimToken(secret: string): string {
  claims = (claims + 1) % 36 ** CLAIM_DIGITS
  return secret + claims.toString(36).padStart(CLAIM_DIGITS, '0')
}

/** The id of a claim token's instance. For any other token, it gives the id of no instance. */
export function holderOf(token: string): string {
  return hash('sha256', token.slice(0, INSTANCE_BYTES), 'base64url').slice(0, INSTANCE_BYTES)
}

/** Sixteen ASCII characters that no other lease, marker or lock has. */
export function newToken(): string {
  if (count++ === LAST) {
    prefix = randomBytes(9).toString('base64url')
    count = FIRST
  }
  return prefix + count.toString(36)
}
