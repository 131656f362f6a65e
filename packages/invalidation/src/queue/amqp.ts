import type { Channel, ChannelModel, ConfirmChannel } from 'amqplib'

/** A leader's connection to a queue, before it consumes. */
export interface Subscription {
  readonly url: string | object
  readonly connection: ChannelModel
  readonly channel: Channel
  readonly queue: string
  /** Whether the queue that the last leader read is gone. */
  readonly hasGap: boolean
}

export const PREFETCH = 1000
export const ACCESS_REFUSED = 403
const NOT_FOUND = 404
export const PRECONDITION_FAILED = 406

const CONNECT_WITHIN = 10_000
/** A silent peer is given up after two or three of these. The broker's default is a minute. */
const HEARTBEAT_SECONDS = 5

export function codeOf(error: unknown): unknown {
  return (error as { code?: unknown }).code
}

export async function connect(
  url: string | object,
  lost: (error: unknown) => void,
  signal?: AbortSignal,
): Promise<ChannelModel> {
  const connection = await (await import('amqplib')).connect(withHeartbeat(url), {
    timeout: CONNECT_WITHIN,
    noDelay: true,
    ...(signal && { signal }),
  })
  connection.on('error', lost).on('close', () => lost(new Error('the connection to RabbitMQ was closed')))
  return connection
}

function withHeartbeat(url: string | object): string | { heartbeat: number } {
  if (typeof url !== 'string') return { heartbeat: HEARTBEAT_SECONDS, ...url }
  return /[?&]heartbeat=/.test(url)
    ? url
    : `${url}${url.includes('?') ? '&' : '?'}heartbeat=${HEARTBEAT_SECONDS}`
}

/** Runs `work` on a channel of its own, since the broker closes a channel on which it refuses something. */
export async function onChannel<T>(
  connection: ChannelModel,
  work: (channel: ConfirmChannel) => Promise<T>,
): Promise<T> {
  const channel = (await connection.createConfirmChannel()).on('error', () => {})
  try {
    return await work(channel)
  } finally {
    await channel.close().catch(() => {})
  }
}

/** Whether the queue had to be made. To declare one that exists would fail if it has other arguments. */
export async function ensureQueue(connection: ChannelModel, queue: string): Promise<boolean> {
  try {
    await onChannel(connection, (channel) => channel.checkQueue(queue))
    return false
  } catch (error) {
    if (codeOf(error) !== NOT_FOUND) throw error
    await onChannel(connection, (channel) => channel.assertQueue(queue, { durable: true }))
    return true
  }
}
