import { type Access, BadLine, type Operation } from '../access.js'
import { byWord } from '../fields.js'

/** The client is an address, which has brackets of its own in IPv6, a socket's path, or `lua`. */
const START = /^(\d+\.\d+) \[(\d+) .*?\](?= ")/
const ARGUMENT = / "([^"\\]*(?:\\.[^"\\]*)*)"/y

const COMMANDS = byWord({
  read: 'get hgetall hvals hkeys smembers json.get',
  readAndExpire: 'getex',
  readEach: 'mget',
  readFields: 'hget hmget',
  set: 'set setnx setex psetex',
  setWithin: 'sadd json.set',
  setPairs: 'mset msetnx',
  setFields: 'hset hmset hsetnx',
  write: `incr incrby incrbyfloat decr decrby append setrange setbit srem spop restore json.del json.merge
    json.numincrby json.arrappend`,
  writeEach: 'del unlink rename renamenx',
  writeField: 'hincrby hincrbyfloat',
  writeFields: 'hdel',
  readAndWrite: 'getdel getset',
  expire: 'expire pexpire expireat pexpireat',
  flush: 'flushdb flushall',
})

/** The options and commands that give a life. */
const LIVES = byWord({
  seconds: 'ex setex expire',
  ms: 'px psetex pexpire',
  atSeconds: 'exat expireat',
  atMs: 'pxat pexpireat',
})

function lifeOf(word: string, amount: string | undefined, now: number): number | undefined {
  const unit = LIVES.get(word.toLowerCase())
  if (unit === undefined) return undefined
  const ms = Number(amount) * (unit === 'seconds' || unit === 'atSeconds' ? 1000 : 1)
  return unit.startsWith('at') ? ms - now : ms
}

/** Escapes are left as they are: Redis writes the same bytes in the same way, so equal keys stay equal. */
function readArguments(line: string, from: number): string[] {
  const words: string[] = []
  for (ARGUMENT.lastIndex = from; ARGUMENT.lastIndex < line.length; ) {
    const word = ARGUMENT.exec(line)?.[1]
    if (word === undefined) throw new BadLine('its last argument is cut off')
    words.push(word)
  }
  return words
}

export const isMonitorLine = (line: string): boolean => START.test(line)

/** A line of Redis's `MONITOR`. A script's own commands follow its `EVAL`, which therefore counts for nothing. */
export function parseMonitorLine(line: string): Access[] {
  if (line === 'OK') return []
  const [start, seconds, database] = START.exec(line) ?? []
  if (start === undefined) throw new BadLine('it does not start like 1773480413.000001 [0 address] "GET"')
  const [command = '', ...args] = readArguments(line, start.length)
  const [first = '', ...rest] = args
  const time = 1000 * Number(seconds)
  const access = (operation: Operation, key = first, more?: Pick<Access, 'parts' | 'life'>): Access => {
    return { operation, key, time, database, parts: more?.parts, life: more?.life }
  }
  const names = (pairs: string[]): string[] => pairs.filter((_word, index) => index % 2 === 0)
  const kind = COMMANDS.get(command.toLowerCase())
  if (kind === undefined) return []
  if (kind === 'flush') throw new BadLine('it empties the database, which is not modelled')
  if (args.length === 0) throw new BadLine('its command has no key')

  switch (kind) {
    case 'read':
    case 'write':
      return [access(kind)]
    case 'readAndExpire': {
      const life = lifeOf(rest[0] ?? '', rest[1], time)
      return rest.length === 0 ? [access('read')] : [access('read'), access('expire', first, { life })]
    }
    case 'readEach':
      return args.map((key) => access('read', key))
    case 'readFields':
      return [access('read', first, { parts: rest })]
    case 'set': {
      const option = rest.findIndex((word, index) => index > 0 && LIVES.has(word.toLowerCase()))
      const life = lifeOf(command, rest[0], time) ?? lifeOf(rest[option] ?? '', rest[option + 1], time)
      const keeps = rest.slice(1).some((word) => /^keepttl$/i.test(word))
      return [access('set', first, { life: keeps ? 'unchanged' : life })]
    }
    case 'setWithin':
      return [access('set', first, { life: 'unchanged' })]
    case 'setPairs':
      return names(args).map((key) => access('set', key))
    case 'setFields':
      return [access('set', first, { parts: names(rest), life: 'unchanged' })]
    case 'writeEach':
      return args.map((key) => access('write', key))
    case 'writeField':
      return [access('write', first, { parts: rest.slice(0, 1) })]
    case 'writeFields':
      return [access('write', first, { parts: rest })]
    case 'readAndWrite':
      return [access('read'), access('write')]
    case 'expire': {
      const life = lifeOf(command, rest[0], time) ?? 0
      return [life > 0 ? access('expire', first, { life }) : access('write')]
    }
  }
}
