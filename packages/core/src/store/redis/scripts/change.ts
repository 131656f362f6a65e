import { NOW, type Script, script } from '../../../client/script.js'
import { LEASE_MS } from '../../lease.js'
import { STAMP } from '../../record.js'
import { FLOOR_MS, MARKER_MS, Operation } from '../../store.js'
import { SEQUENCES_PER_BATCH } from '../sequences.js'
import { GUARD } from './guard.js'
import { HOME, REGISTER, TAGS } from './home.js'
import { LARGE } from './large.js'
import { KEEP_MS } from './roll.js'
import { REACHES, SETTINGS } from './sync.js'

/** A reply leaves out `stored` for a key that was offered a value, and `done` for any other. */
export const Changed = { stored: 1, leased: 0, done: -1, markerLost: -2, tooOld: -3 } as const

/** Lua: applies ARGV (hold-off, a letter for each key, then optionally its token and version) to KEYS. */
const APPLY = `${GUARD}${LARGE}
local function change(key, operation, holdOff, token, version, entry)
  local record = peek(key)
  local outcome = ${Changed.done}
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
    if alone then outcome = ${Changed.leased} end
  elseif operation ~= '${Operation.invalidate}' and not stood then
    outcome = ${Changed.markerLost}
  elseif operation == '${Operation.handOver}' and wasSole then
    outcome = ${Changed.leased}
  end
  -- "No such row" has no version, and may not pass a floor. Its fill is told so.
  local mayStore = entry and (version or record.floorEnd <= now)
  if outcome == ${Changed.leased} and mayStore then record.entries, outcome = { entry }, ${Changed.stored} end
  if outcome == ${Changed.leased} then record.lease, record.leaseEnd = token, now + ${LEASE_MS} end
  -- After this, a full Redis takes the guard. A deleted key could not be written again while its slot migrates.
  redis.call('PERSIST', key)
  write(key, record)
  return outcome
end

-- A refresh has just filled the first entry, so those of other \`schemaVersion\`s are out of date.
local function keepFirst(key)
  if #peek(key).entries < 2 then return end
  local record = read(key)
  record.entries = { record.entries[1] }
  redis.call('PERSIST', key)
  write(key, record)
end

-- Whether a record that starts like this has no writer, no floor, and no hold-off past \`holdEnd\`. Most have none.
local function isSimple(head, holdEnd)
  if head == '' then return true end
  if type(head) ~= 'string' or #head < 5 then return false end
  local _, size = struct.unpack('>BI4', head)
  if size ~= LONG or #head < 5 + LONG then return size <= SHORT end
  local held, _, floorEnd = struct.unpack('>ddd', head, 6 + SHORT)
  return held <= holdEnd and floorEnd <= now
end

-- \`offered\` says whether a token has come with a value, and gives its entry if that may be stored.
local function apply(isWriting, offered)
  local holdOff, operations, outcomes = tonumber(ARGV[1]), ARGV[2], {}
  local heldOff = struct.pack('>BI4c16ddddc16', FORMAT, LONG, NOBODY, 0, now + holdOff, 0, 0, NOBODY)
  local call, HEAD_END = redis.call, tostring(4 + LONG)
  for i, key in ipairs(KEYS) do
    local operation, token, version = operations:sub(i, i), ARGV[2 * i + 1] or '', ARGV[2 * i + 2] or ''
    local isOffered, entry
    if offered then isOffered, entry = offered(token) end
    local head = (entry or operation == '${Operation.invalidate}') and version == '' and redis.pcall('GETRANGE', key, '0', HEAD_END)
    if head and isSimple(head, now + holdOff) then
      if not isWriting then call('PERSIST', key) end
      if entry then store(key, heldOff .. entry.bytes, math.max(entry.ends, now + holdOff))
      elseif holdOff > 0 then isWriting = call('SET', key, heldOff, 'PX', ARGV[1])
      elseif head ~= '' then call('DEL', key) end
    elseif operation == '${Operation.notify}' then
      keepFirst(key)
    else
      local outcome = change(key, operation, holdOff, token, tonumber(version), entry)
      if outcome ~= (isOffered and ${Changed.stored} or ${Changed.done}) then table.insert(outcomes, { i - 1, outcome }) end
    end
  end
  return outcomes
end`

/** Reply: the index and outcome of each key that has more to say than `done`. */
export const changeScript: Script = script('change', NOW, APPLY, 'return apply(false)')

/**
 * Changes the records, unless a Cluster keeps them elsewhere, and then broadcasts.
 *
 * KEYS: the cache's settings, then as for `change`, then a key for each tag.
 * ARGV: the message, whether to read the register of strong readers, the writer's addressing, for how long readers with
 * another are held off, the sender's latest sequence if it needs more, the cache's tag for unrecorded keys, the number of
 * tags (-1 ends the cache's being followed), the entries that are offered and their deadline, then as for `change`, then the tags of the keys. Those are sent only if the cache is known to be followed.
 * Reply: also the outcomes, the recorded settings, the register, a sequence, and 1 if the cache is followed.
 */
export const broadcastScript: Script = script(
  'broadcast',
  HOME,
  TAGS,
  REGISTER,
  APPLY,
  SETTINGS,
  REACHES,
  `
local settings, message, strong = shift(KEYS), shift(ARGV), shift(ARGV) == '1'
local addressing, othersHold = shift(ARGV), tonumber(shift(ARGV))
local sequence, unrecorded = tonumber(shift(ARGV)), shift(ARGV)
local tagKeys, tags, tagCount = {}, {}, tonumber(shift(ARGV))
local offers, deadline = shift(ARGV), tonumber(shift(ARGV))
for i = 1, tagCount do tagKeys[i], tags[i] = table.remove(KEYS), table.remove(ARGV) end
if sequence then
  sequence = math.max(sequence, clock[1] * 1e6 + clock[2], tonumber(redis.call('HGET', EPOCH, 'sequence') or 0))
  redis.call('HSET', EPOCH, 'sequence', whole(sequence + ${SEQUENCES_PER_BATCH}))
end
-- Under a tag's marker, only a fill knows what to look at.
local stamp = #offers > 0 and now <= deadline and markedUntil <= now and struct.pack('>I4dd', redis.call('HGET', ROLL, 'name'), epoch, tick)
local at = 1
local function offered(token)
  if at > #offers then return false end
  local length, id, _, ends = struct.unpack('>I4c16I4d', offers, at)
  if id ~= token then return false end
  at = at + length
  local first = at - length
  return true, stamp and { ends = ends, bytes = offers:sub(first, first + ${STAMP.start - 1}) .. stamp .. offers:sub(first + ${STAMP.end}, at - 1) }
end
local outcomes = #KEYS > 0 and apply(true, #offers > 0 and offered) or {}
-- We cannot name the entries of a reader with another addressing, so all of them end. See \`syncScript\`.
local recorded = redis.call('ZRANGEBYSCORE', settings, now, '+inf')
if #recorded == 0 and restoreSettings(settings) then recorded = redis.call('ZRANGEBYSCORE', settings, now, '+inf') end
for _, setting in ipairs(recorded) do
  local reads = setting:match('^reads:(%S+)')
  if reads and not reaches(addressing, reads) then redis.call('ZREM', settings, setting) end
end
if othersHold > 0 then
  redis.call('ZADD', settings, 'GT', now + othersHold, 'wrote:' .. addressing)
  if #recorded == 0 then redis.call('PEXPIRE', settings, ${KEEP_MS}) end
end
local followedUntil = tonumber(redis.call('HGET', EPOCH, 'followed:' .. unrecorded)) or 0
local isFollowed = followedUntil > now and tagCount >= 0
if followedUntil > 0 and not isFollowed then redis.call('HDEL', EPOCH, 'followed:' .. unrecorded) end
advance(0)
-- The first entry to be built from this cache may be loading now. A writer that is told it is followed sends its tags next.
if #tags > 0 then recordTags(tagKeys, tags) elseif not isFollowed then recordTags({}, { unrecorded }) end
publish(EVENTS, message)
return reply(outcomes, recorded, strong and readRegister(), sequence or 0, isFollowed and 1 or 0)`,
)
