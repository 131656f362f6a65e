import type { Serial } from '@tiercel/invalidation/internal'
import { NOW, type Script, script } from '../../../client/script.js'
import type { Start } from '../../../client/server-info.js'
import { BUS } from './home.js'
import { KEEP_MS, MEMBER_MS, startWriting, WRITERS } from './roll.js'

/*
 * A server that is not the roll's own may lack changes. The first instance to arrive there calls the roll, and until
 * that ends, nothing is read and nobody joins or leaves. Each instance re-sends the changes that this copy of the roll
 * does not show, and answers. The roll opens under its old name when
 *
 *   - every member has answered;
 *   - a witness has: an instance that knew this roll lately, and so has heard of the joins that this copy lacks; and
 *   - each of those joins has been claimed by an instance that has answered.
 *
 * Any doubt, or `CALL_MS` without that, opens it under a new name, which invalidates every entry that it covers.
 */

const CALL_MS = 2000
/** A call lasts a millisecond longer for so many re-sends, up to a limit. */
const RESENDS_PER_MS = 5
const LONGEST_CALL = 15_000
/** A writer that no roll records may have written this soon after the last sign of it. */
const UNRECORDED_MS = 5000
/** So many past openings are remembered, for instances that arrive late. */
const MOST_HISTORY = 32

/** Why a roll was given a new name. */
export type Doubt =
  | 'missing'
  | 'restart'
  | 'forgot'
  | 'absent'
  | 'unwitnessed'
  | 'log'
  | 'earlier'
  | 'deposed'
  | 'release'
  | 'wait'
  | 'moved'

/** What an instance brings to a roll. */
export interface Arrival {
  readonly me: string
  readonly server: number
  /** Given once the identity has been read again, which lets it start a call; and at once to a server without one. */
  readonly start: Start | undefined
  /** Whether it has a new connection to a server without an identity. */
  readonly isUnsure: boolean
  /** The roll as it last knew it; `id` is 0 if it knew none. */
  readonly id: number
  readonly at: number
  readonly joins: number
  readonly ownJoins: readonly number[]
  readonly isWitness: boolean
  readonly refusesWait: boolean
  /** On the roll's clock, the last sign of an instance that attends no roll, and the roll's last move to another key. */
  readonly unnumberedAt: number
  readonly movedAt: number
  /** How long ago the previous server was last known to take a write, if this is another. */
  readonly writtenAge: number | undefined
  /** Given where a server that is behind it must be emptied. */
  readonly serial: Serial | undefined
  /** The number of its latest change, and of the latest that it can no longer re-send, with that one's age. */
  readonly latest: number
  readonly forgotten: number
  readonly forgottenAge: number
  /** How many changes it is about to re-send, if it needs time for them. */
  readonly resending: number
  /** Whether its changes may lie on servers that the roll does not cover. */
  readonly resendsRecent: boolean
  /** The `ticket` of the last demand for re-sends that it has met, and whether that took any. */
  readonly ticket: string
  readonly hasResent: boolean
  readonly unusedName: number
  /** The name that this same server had under another key. */
  readonly inherited: { readonly name: number; readonly named: number } | undefined
  /** No tick that the previous server gave out is above this. */
  readonly tick: number
}

/** `isNews` is 1 if this script has started a call or chosen a name, which the other instances should hear. */
export type ArrivalReply =
  | [step: 'identify', isNews: 0]
  /** The changes after `number` are needed, except those that are older than a new name, whose age is otherwise -1. */
  | [step: 'resend', isNews: number, ticket: string, number: number, nameAge: number]
  | [step: 'wait', isNews: number]
  | [
      step: 'open',
      isNews: number,
      id: number,
      name: number,
      named: number,
      why: Doubt | '',
      joins: number,
      at: number,
      join: number,
      hasHistory: number,
    ]

/** Lua, after WRITERS. It needs `ROLL`, `isBehind(serial)` and `opened(isKept)`. Its one argument is an `Arrival`. */
const ARRIVE = `
local given = cjson.decode(ARGV[1])
local me, answer, server = 'w:' .. given.me, 'a:' .. given.me, whole(given.server)
local FIELDS = { 'id', 'server', 'name', 'named', 'at', 'joins', 'swept', 'why', 'history',
  'calledAt', 'allowed', 'awaited', 'heardJoins', 'claimedJoins', 'witnessed', 'mayHaveRestarted' }
local roll = {}
for i, value in ipairs(redis.call('HMGET', ROLL, unpack(FIELDS))) do roll[FIELDS[i]] = tonumber(value or '') or value or nil end
local isNews = 0

local function set(field, value)
  roll[field] = value
  if value == nil then return redis.call('HDEL', ROLL, field) end
  redis.call('HSET', ROLL, field, type(value) == 'number' and whole(value) or value)
end

local function myField()
  return readWriter(redis.call('HGET', ROLL, me))
end

local function open(why, inherited)
  local isKept, isChange = not why, roll.id or given.id > 0
  -- For each past id, newest first: the joins that were accounted for, and how far this copy of it reached.
  local history = roll.id and { string.format('%d %d %d;', roll.id, roll.heardJoins or roll.joins, roll.at) } or {}
  if not roll.id and given.id > 0 then history = { string.format('%d 0 0;', given.id) } end
  for past in (roll.history or ''):gmatch('[^;]+;') do
    if #history < ${MOST_HISTORY} then table.insert(history, past) end
  end
  set('history', table.concat(history))
  set('id', math.max(now, (roll.id or 0) + 1, given.id + 1))
  eachField(ROLL, function(field, text)
    local writer = field:sub(1, 2) == 'w:' and readWriter(text)
    if writer and isKept then
      -- Its time may be from another server's clock.
      if isMember(writer, roll.at) then writer.at = now else writer.join = 0 end
      redis.call('HSET', ROLL, field, writerText(writer))
    elseif writer or field:sub(1, 2) == 'a:' then
      redis.call('HDEL', ROLL, field)
    end
  end)
  if not isKept then
    set('name', inherited and inherited.name or given.unusedName)
    set('named', inherited and inherited.named or roll.id)
    set('swept', now)
    if isChange then isNews = 1 end
  end
  if server ~= '0' or not roll.server then set('server', given.server) end
  set('joins', roll.heardJoins or roll.joins or 0)
  set('at', now)
  set('why', why)
  for _, field in ipairs({ 'calledAt', 'allowed', 'awaited', 'heardJoins', 'claimedJoins', 'witnessed', 'mayHaveRestarted' }) do set(field, nil) end
  redis.call('PEXPIRE', ROLL, ${KEEP_MS})
  opened(isKept)
end

-- A second failover during a call starts it afresh, since the re-sends may have been lost too.
local function startCall()
  local awaited = 0
  eachField(ROLL, function(field, text)
    if field:sub(1, 2) == 'a:' then redis.call('HDEL', ROLL, field) end
    if field:sub(1, 2) == 'w:' and isMember(readWriter(text), roll.at) then awaited = awaited + 1 end
  end)
  if server ~= '0' then set('server', given.server) end
  set('calledAt', math.max(now, (roll.calledAt or 0) + 1))
  set('allowed', ${CALL_MS})
  set('awaited', awaited)
  set('heardJoins', roll.heardJoins or roll.joins)
  set('claimedJoins', 0)
  set('witnessed', nil)
  isNews = 1
  -- No join waits for a snapshot, as it does for a replica.
  if given.start[1] > roll.at then return open('restart') end
  if given.start[2] > roll.at then set('mayHaveRestarted', 1) end
end

local function ownJoinsAfter(joins)
  local count = 0
  for _, join in ipairs(given.ownJoins) do
    if join > joins then count = count + 1 end
  end
  return count
end

-- What the instance knows against the roll's name.
local function doubt()
  if given.refusesWait and roll.calledAt then return 'wait' end
  if given.id == 0 then return nil end
  if not hasChange(myField(), roll.swept, given.forgotten, now - given.forgottenAge) then return 'log' end
  if given.id < roll.named then
    -- Its writer may have gone, and so may not have sent it again.
    return given.writtenAge and given.writtenAge < now - roll.swept and 'deposed' or nil
  end
  local joins, at, count, oldest = given.id == roll.id and math.huge, roll.at, 0, math.huge
  for pastId, pastJoins, pastAt in (roll.history or ''):gmatch('(%d+) (%d+) (%d+);') do
    count, oldest = count + 1, tonumber(pastId)
    if oldest == given.id then joins, at = tonumber(pastJoins), tonumber(pastAt) end
  end
  -- It knew the roll under an id that this copy never had.
  if not joins then return (count < ${MOST_HISTORY} or given.id > oldest) and 'earlier' or nil end
  if given.joins - ownJoinsAfter(joins) > joins then return 'absent' end
  if given.unnumberedAt + ${UNRECORDED_MS} > at then return 'release' end
  if given.movedAt + ${UNRECORDED_MS} > at then return 'moved' end
  if given.id ~= roll.id then return nil end
  if roll.mayHaveRestarted and given.at > roll.at then return 'restart' end
  if given.serial and isBehind(given.serial) then return 'forgot' end
end

local function demandResends()
  local writer, ticket = myField(), string.format('%s %d %d', server, roll.id, roll.calledAt or 0)
  local number = writer and writer.number or 0
  if given.latest == 0 or (number >= given.latest and not given.resendsRecent) or given.ticket == ticket then return nil end
  if roll.calledAt then set('allowed', math.min(${LONGEST_CALL}, roll.allowed + math.floor(given.resending / ${RESENDS_PER_MS}))) end
  return { 'resend', isNews, ticket, number, given.id > 0 and given.id < roll.named and math.max(0, now - roll.swept) or -1 }
end

local function recordResends(join)
  if given.latest == 0 then return end
  local writer = myField() or { at = 0, join = 0 }
  writer.number = math.max(writer.number or 0, given.latest)
  -- During a call, a new time must not make a member of it.
  if not isMember(writer, roll.at) then writer.at, writer.join = math.max(now, roll.at), 0 end
  writer.join = join or writer.join
  redis.call('HSET', ROLL, me, writerText(writer))
end

local function answerCall()
  if redis.call('HSETNX', ROLL, answer, 1) == 0 then return end
  if isMember(myField(), roll.at) then set('awaited', roll.awaited - 1) end
  recordResends()
  if given.id ~= roll.id then return end
  set('heardJoins', math.max(roll.heardJoins, given.joins))
  set('claimedJoins', roll.claimedJoins + ownJoinsAfter(roll.joins))
  if given.isWitness then set('witnessed', 1) end
end

local function lack()
  if roll.awaited > 0 or roll.joins + roll.claimedJoins < roll.heardJoins then return 'absent' end
  if not roll.witnessed then return 'unwitnessed' end
end

local function arrive()
  local isForeign = roll.id and roll.server ~= given.server and server ~= '0'
  local heir = given.inherited
  if not roll.id or (heir and (isForeign or roll.named < heir.named)) then
    open('missing', heir)
  elseif roll.calledAt == 0 then
    open(roll.why)
  elseif isForeign or (given.isUnsure and given.id == roll.id and not roll.calledAt) then
    if not given.start then return { 'identify', 0 } end
    startCall()
  elseif given.start and given.start[1] > roll.at then
    open('restart')
  elseif heir and not roll.calledAt and now - roll.at > ${MEMBER_MS} then
    -- This node has had this key before. A replica that knows only that time must not pass for current.
    open()
  end

  if roll.calledAt or given.id ~= roll.id then
    local why = doubt()
    if why then open(why) end
  end
  if roll.calledAt and math.abs(now - roll.calledAt) > roll.allowed then open(lack()) end
  if roll.calledAt then
    local demand = demandResends()
    if demand then return demand end
    answerCall()
    if lack() then return { 'wait', isNews } end
    open()
  end

  if given.id ~= roll.id then
    local demand = not heir and demandResends()
    if demand then return demand end
    -- Late re-sends are changes like any other, which the next failover may lose.
    local isJoining = given.hasResent and not isMember(myField(), roll.at)
    if isJoining then set('joins', roll.joins + 1) end
    recordResends(isJoining and roll.joins or nil)
  end
  local writer = myField()
  local join, hasHistory = writer and writer.join or 0, (roll.history or '') ~= '' and 1 or 0
  return { 'open', isNews, roll.id, roll.name, roll.named, roll.why or '', roll.joins, roll.at, join, hasHistory }
end`

/** For the roll of a Cluster's node, which is the one key. */
export const arriveScript: Script = script(
  'arrive',
  NOW,
  WRITERS,
  `
local ROLL = KEYS[1]
local function isBehind() end
local function opened() end`,
  startWriting('ROLL'),
  ARRIVE,
  'return arrive()',
)

/** For the home's roll. The epoch, the tags and the register of strong readers share its fate. */
export const arriveHomeScript: Script = script(
  'arriveHome',
  BUS,
  `
local function isBehind(known)
  return tonumber(series or '') == known.series and count < known.count
end

local function opened(isKept)
  newSeries()
  if isKept and epoch then restartRegister() else newEpoch(0) end
end`,
  ARRIVE,
  `
-- No tick may be given out twice: an entry with a lost one would pass for newer than a re-sent tag.
local isSameServer = given.id == roll.id and given.server == roll.server and not roll.calledAt and not given.isUnsure
if epoch and given.tick > tick and not isSameServer then advance(given.tick) end
return arrive()`,
)
