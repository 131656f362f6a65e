import { NOW, type Script, script } from '../../redis/script.js'
import { GUARD, LEASE_MS, MARKER_MS } from './guard.js'
import { FLEET, HOME } from './home.js'

/** All but `notify` remove the key's entries and its lease. */
export const Operation = {
  invalidate: 'i',
  /** Leaves a lease for a value that is known. */
  take: 't',
  mark: 'm',
  unmark: 'u',
  /** Unmarks, and leaves a lease if nothing else touched the key since it was marked. */
  handOver: 'h',
  notify: 'n',
} as const
export type Operation = (typeof Operation)[keyof typeof Operation]

/** A lease is reported as the end of the hold-off that it was taken in, or 0. */
export const Changed = { done: -1, markerLost: -2, tooOld: -3 } as const

export const FLOOR_MS = 60_000

/** Lua: applies ARGV (hold-off, a letter for each key, then optionally its token and version) to KEYS. */
const APPLY = `${GUARD}
local function change(key, operation, holdOff, token, version)
  local record = read(key)
  local outcome, held = ${Changed.done}, record.holdEnd > now and record.holdEnd or 0
  if version then
    local highest = newest(record)
    if operation == '${Operation.take}' and version < highest then return ${Changed.tooOld} end
    record.floor, record.floorEnd = math.max(version, highest), now + ${FLOOR_MS}
  end
  local stood, wasSole = record.writers[token], record.sole == token
  record.writers[token] = nil
  local alone = not next(record.writers)
  record.entries, record.lease, record.leaseEnd, record.sole = {}, NOBODY, 0, NOBODY
  record.holdEnd = math.max(record.holdEnd, now + holdOff)
  if operation == '${Operation.mark}' then
    record.writers[token] = now + ${MARKER_MS}
    if alone then record.sole = token end
  elseif operation == '${Operation.take}' then
    if alone then outcome = held end
  elseif operation ~= '${Operation.invalidate}' and not stood then
    outcome = ${Changed.markerLost}
  elseif operation == '${Operation.handOver}' and wasSole then
    outcome = 0
  end
  if outcome >= 0 then record.lease, record.leaseEnd = token, now + ${LEASE_MS} end
  -- Deleting first lets a full Redis take the guard.
  redis.call('DEL', key)
  write(key, record)
  return outcome
end

local function apply()
  local holdOff, operations, outcomes = tonumber(ARGV[1]), ARGV[2], {}
  local plain = #ARGV == 2 and holdOff == 0
  local unguarded = struct.pack('>BI4', FORMAT, 0)
  for i, key in ipairs(KEYS) do
    local operation = operations:sub(i, i)
    local head = plain and operation == '${Operation.invalidate}' and redis.pcall('GETRANGE', key, '0', '4')
    if head == unguarded then
      redis.call('DEL', key)
    elseif head ~= '' and operation ~= '${Operation.notify}' then
      local outcome = change(key, operation, holdOff, ARGV[2 * i + 1] or '', tonumber(ARGV[2 * i + 2] or ''))
      if outcome ~= ${Changed.done} then table.insert(outcomes, { i - 1, outcome }) end
    end
  end
  return outcomes
end`

/** Reply: the index and outcome of each key that has more to say than `done`. */
export const changeScript: Script = script('change', NOW, APPLY, 'return apply()')

/**
 * Changes the records, unless a Cluster keeps them elsewhere, and then broadcasts. KEYS: the cache's settings,
 * then as for `change`. ARGV: the message, whether to read the register of strong readers, then as for `change`.
 * Reply: also the outcomes, the recorded settings, the register's age, and each reader with its time left.
 */
export const broadcastScript: Script = script(
  'broadcast',
  HOME,
  FLEET,
  APPLY,
  `
local settings, message, strong = shift(KEYS), shift(ARGV), shift(ARGV) == '1'
local outcomes = #KEYS > 0 and apply() or {}
redis.call(PUBLISH, EVENTS, message)
local age, readers = 0, {}
if strong then
  openRegister(0)
  local register = redis.call('HGETALL', FLEET)
  for i = 1, #register, 2 do
    local instance, left = register[i], register[i + 1] - now
    if instance == '' then age = -left
    elseif left > 0 then table.insert(readers, { instance, left })
    else redis.call('HDEL', FLEET, instance) end
  end
end
return { epoch, tick, outcomes, redis.call('ZRANGEBYSCORE', settings, now, '+inf'), age, readers }`,
)
