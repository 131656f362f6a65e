import { parseArgs } from 'node:util'
import type { Logger } from '../api/events.js'
import type { Tiercel } from '../api/tiercel.js'
import { clusterAt, resolveTarget, type Target } from '../client/target.js'
import { createTiercel, Instance } from '../instance/instance.js'
import { ignore } from '../runtime/reporter.js'
import { addressingsOf } from '../store/settings.js'
import { answerAsCommand, ask, reportsOn } from './ask.js'
import { JSON_FLAG, UsageError } from './command.js'
import { requireCache } from './fleet.js'
import { readSettings } from './recorded.js'

export const CONNECTION_FLAGS = {
  ...JSON_FLAG,
  redis: { type: 'string' },
  namespace: { type: 'string' },
  cluster: { type: 'boolean' },
  sentinel: { type: 'string' },
  'key-prefix': { type: 'string' },
} as const

export const CONNECTION_HELP = `  --redis URL        default: the REDIS_URL variable
  --namespace NAME   the application's namespace
  --cluster          the URL is a node of a Cluster
  --sentinel NAME    the URL is a Sentinel that watches this primary
  --key-prefix TEXT  the keyPrefix of the application's client`

export const KEY_FLAGS = {
  scope: { type: 'string' },
  'json-key': { type: 'boolean' },
  'hash-keys': { type: 'boolean' },
} as const

export const KEY_HELP = `  --json-key         a KEY is JSON, such as '["eu",7]'
  --scope TENANT     for a cache with scope
  --hash-keys        for a cache with hashKeys, if the fleet cannot tell`

interface Flags {
  readonly json?: boolean | undefined
  readonly redis?: string | undefined
  readonly namespace?: string | undefined
  readonly cluster?: boolean | undefined
  readonly sentinel?: string | undefined
  readonly 'key-prefix'?: string | undefined
}

const SILENT: Logger = { info: ignore, warn: ignore, error: ignore }

/** For a command that has no flags of its own. */
export function readArguments(args: string[]): { flags: Flags; positionals: string[] } {
  const { values: flags, positionals } = parseArgs({
    args,
    options: CONNECTION_FLAGS,
    allowPositionals: true,
  })
  return { flags, positionals }
}

export function open(flags: Flags, logger: Logger = SILENT): Tiercel {
  const {
    redis: given = process.env.REDIS_URL,
    namespace,
    sentinel: name,
    'key-prefix': keyPrefix = '',
  } = flags
  if (!given) throw new UsageError('say where Redis is, with --redis or the REDIS_URL variable')
  if (!namespace) throw new UsageError("give the application's namespace, with --namespace")
  if (flags.cluster && name !== undefined) throw new UsageError('give --cluster or --sentinel, not both')
  const { options } = targetAt(given)
  const { host, port, password, tls } = options
  const secure = typeof tls === 'object' && { sentinelTLS: tls, enableTLSForSentinelMode: true }
  const node =
    name === undefined
      ? options
      : { ...options, name, sentinels: [{ host, port }], sentinelPassword: password, ...secure }
  const redis = flags.cluster ? clusterAt(options, keyPrefix) : { ...node, keyPrefix }
  return createTiercel({ redis, namespace, logger, redisTimeout: '3s' })
}

/** The library's own refusal names `createTiercel` and its options. A URL is never shown, since it may hold a password. */
function targetAt(url: string): Target {
  try {
    return resolveTarget(url)
  } catch {
    throw new UsageError('--redis or REDIS_URL must be like redis://HOST:6379/0, or rediss:// for TLS')
  }
}

/** Runs `work` on a ready instance. */
export async function connected<T>(flags: Flags, work: (tiercel: Tiercel) => Promise<T>): Promise<T> {
  const tiercel = open(flags)
  answerAsCommand(tiercel, 1)
  try {
    await tiercel.ready({ timeout: '3s' })
    return await work(tiercel)
  } finally {
    await tiercel.close({ timeout: 0 })
  }
}

/** How the fleet turns this cache's keys into ids. Refuses an unknown cache, and flags with which a key cannot be found. */
export async function readAddressing(
  tiercel: Tiercel,
  cache: string,
  flags: { readonly scope?: string | undefined; readonly 'hash-keys'?: boolean | undefined },
): Promise<{ scope: (() => string | undefined) | undefined; hashKeys: boolean; hasKey: boolean }> {
  await requireCache(tiercel, cache)
  const recorded = addressingsOf(await readSettings(Instance.redisOf(tiercel), cache)).at(-1)
  const options = recorded?.split('+')
  const isScoped = options?.includes('scope') ?? flags.scope !== undefined
  if (isScoped && flags.scope === undefined)
    throw new UsageError(`cache ${JSON.stringify(cache)} has a scope; give the tenant with --scope`)
  return {
    scope: isScoped ? () => flags.scope : undefined,
    hashKeys: options?.includes('hashKeys') ?? (flags['hash-keys'] || (await hashesKeys(tiercel, cache))),
    hasKey: options?.some((option) => option.startsWith('key.')) === true,
  }
}

/** For a cache that has not been read yet, or whose settings were evicted. */
async function hashesKeys(tiercel: Tiercel, cache: string): Promise<boolean> {
  const { answers } = await ask(tiercel, { about: 'stats' })
  return reportsOn(cache, answers).some(({ policy }) => policy.hashKeys)
}

export function readKey(text: string, isJson: boolean | undefined): object | string {
  try {
    return isJson ? JSON.parse(text) : text
  } catch {
    throw new UsageError(`--json-key: a key is not JSON; quote it for the shell, as in '["eu",7]'`)
  }
}
