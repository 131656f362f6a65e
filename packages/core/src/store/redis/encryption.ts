import { createCipheriv, createDecipheriv, hash, randomBytes } from 'node:crypto'

/*
 * Redis grants channels apart from keys, and before Redis 7 every user has them all. So an entry that travels on the bus
 * is encrypted under its lease's token, which only those who can read its record know.
 */

const CIPHER = 'aes-256-gcm'
const [IV_BYTES, TAG_BYTES] = [12, 16]

function secretOf(key: string, token: string): Buffer {
  return hash('sha256', token + key, 'buffer')
}

/** The entry for the record at `key`, as text. */
export function encrypt(entry: Buffer, key: string, token: string): string {
  const iv = randomBytes(IV_BYTES)
  const cipher = createCipheriv(CIPHER, secretOf(key, token), iv)
  return Buffer.concat([iv, cipher.update(entry), cipher.final(), cipher.getAuthTag()]).toString('base64')
}

/** `undefined` unless the text is an entry for `key` that was filled under `token`. */
export function decrypt(text: string, key: string, token: string): Buffer | undefined {
  const bytes = Buffer.from(text, 'base64')
  try {
    const decipher = createDecipheriv(CIPHER, secretOf(key, token), bytes.subarray(0, IV_BYTES), {
      authTagLength: TAG_BYTES,
    }).setAuthTag(bytes.subarray(-TAG_BYTES))
    return Buffer.concat([decipher.update(bytes.subarray(IV_BYTES, -TAG_BYTES)), decipher.final()])
  } catch {
    return undefined
  }
}
