import type { ChaosOptions } from './run.js'

/** A guard, and the edit of the built code that removes it. */
export interface Mutant {
  readonly file: string
  readonly find: RegExp
  readonly put: string
  /** What must notice: a chaos run with these options, or the tests of the core whose names match. */
  readonly chaos?: Pick<ChaosOptions, 'only' | 'strongOnly'>
  readonly test?: string
}

const REDIS = 'tiercel/dist/store/redis'
const CALL = `${REDIS}/scripts/roll-call.js`
const DEPENDENCIES = 'tiercel/dist/dependencies/dependencies.js'
const FEATURES = 'tiercel/dist/features'

export const MUTANTS: Record<string, Mutant> = {
  'the lease check': {
    file: `${REDIS}/scripts/fill.js`,
    find: /if not bytes or bytes:sub\(6, 21\) ~= token then .* end/,
    put: "bytes = bytes or ''",
    chaos: { only: ['delay'] },
  },
  'the second local drop': {
    file: 'tiercel/dist/write/outbox.js',
    find: /drop\(\);(?=\s+return confirmed)/,
    put: '',
    chaos: { only: ['delay'] },
  },
  'the trust rule': {
    file: 'tiercel/dist/local/trust.js',
    find: /this\.until = sentAt/,
    put: 'this.until = (this.isStrong ? sentAt : Infinity)',
    chaos: { only: ['silence'] },
  },
  'the drop after a missed broadcast': {
    file: '@tiercel/invalidation/dist/bus/bus.js',
    find: /if \(hasMissed\)/,
    put: 'if (false)',
    chaos: { only: ['cut'] },
  },
  'the outbox': {
    file: 'tiercel/dist/write/invalidator.js',
    find: /const earlier = /,
    put: "landed?.(); return 'queued'; $&",
    chaos: { only: ['cut'] },
  },
  'the wait for acknowledgements': {
    file: `${REDIS}/changes.js`,
    find: /await awaitReaders/,
    put: 'void awaitReaders',
    chaos: { strongOnly: true },
  },
  'the re-sends': {
    file: `${REDIS}/roll/change-log.js`,
    find: /sender\.resend\(\[\.\.\.changes\]\)/,
    put: 'undefined',
    chaos: { only: ['crash with a lagging replica'] },
  },
  'markers in the log': {
    file: `${REDIS}/logged-change.js`,
    find: /changes\.push/,
    put: 'if (operation !== Operation.mark) $&',
    test: 'a marker, whose writer',
  },
  'the wait for re-sends before the answer': {
    file: `${REDIS}/roll/arrival.js`,
    find: /await resends\.send\(\)/,
    put: 'resends.send().catch(() => {})',
    test: 'has not answered until its re-sends',
  },
  'the re-sends of a late instance': {
    file: CALL,
    find: /not heir and demandResends\(\)/,
    put: 'nil',
    test: 'what a deposed primary has confirmed',
  },
  'the wait for members': {
    file: CALL,
    find: /roll\.awaited > 0 or /,
    put: '',
    test: 'a member does not answer',
  },
  'the count of joins': {
    file: CALL,
    find: / or roll\.joins \+ roll\.claimedJoins < roll\.heardJoins/,
    put: '',
    test: 'a join that nobody claims',
  },
  'the notice of a join': {
    file: `${REDIS}/roll/rolls.js`,
    find: /roll\.hearJoin\(id, number\)/,
    put: '',
    test: 'a join that nobody claims',
  },
  "a late witness's word": {
    file: CALL,
    find: /given\.joins - ownJoinsAfter\(joins\) > joins/,
    put: 'false',
    test: 'a witness that comes late',
  },
  'the need for a witness': {
    file: CALL,
    find: /if not roll\.witnessed/,
    put: 'if false',
    test: 'the only instance',
  },
  "the limit on a witness's absence": {
    file: `${REDIS}/roll/arrival.js`,
    find: /< WITNESS_MS/,
    put: '< Infinity',
    test: 'out of touch for a minute',
  },
  "the replicas' confirmation of a join": {
    file: 'tiercel/dist/client/replicas.js',
    find: /replicas === 0/,
    put: 'true',
    test: 'until the replica has its join',
  },
  'the check that the log reaches back': {
    file: CALL,
    find: /then return 'log'/,
    put: 'then',
    test: 'no longer reaches back',
  },
  "the check of the roll's id": {
    file: CALL,
    find: /and 'earlier'/,
    put: 'and nil',
    test: 'opening of an earlier call',
  },
  'the check for a restart': {
    file: `${REDIS}/roll/arrival.js`,
    find: /readStart\(connection\),/,
    put: '[0, 0],',
    test: 'restarted from a snapshot',
  },
  'the ban on reads during a call': {
    file: CALL,
    find: /if lack\(\) then return \{ 'wait', isNews \} end/,
    put: "if lack() then return { 'open', 0, roll.id, roll.name, roll.named, '', roll.joins, roll.at, 0 } end",
    test: 'nothing is read from Redis',
  },
  'the fresh call after a second failover': {
    file: CALL,
    find: /if field:sub\(1, 2\) == 'a:' then redis\.call\('HDEL', ROLL, field\) end/,
    put: '',
    test: 'a second failover during a call',
  },
  'the jump of the tick': {
    file: CALL,
    find: /then advance\(given\.tick\)/,
    put: 'then',
    test: 'whose tick was lost',
  },
  'the local drop at an opening': {
    file: `${REDIS}/roll/attendant.js`,
    find: /changed\(isHome\);/,
    put: '',
    test: 'drops the local tier, which may have missed',
  },
  'the new register of strong readers': {
    file: CALL,
    find: /then restartRegister\(\)/,
    put: 'then',
    test: 'whose registration was lost',
  },
  'the notice of release 0.1.0': {
    file: CALL,
    find: /return 'release'/,
    put: '',
    test: 'an instance of release',
  },
  'the check that a server remembers': {
    file: `${REDIS}/scripts/roll.js`,
    find: /if isBehind or .* then/,
    put: 'if false then',
    test: 'finds the loss of a writer',
  },
  'the serial in a read': {
    file: `${REDIS}/fetcher.js`,
    find: /latest\.count < known\.count/,
    put: 'false',
    test: 'no instance reads what it knows',
  },
  "a write's wait for the replicas": {
    file: `${FEATURES}/write-behind/recorder.js`,
    find: /this\.partitions\.replicated\(ran\)/,
    put: 'Promise.resolve()',
    chaos: { only: ['crash with a lagging replica'] },
  },
  'the count of replicas with each write': {
    file: `${FEATURES}/write-behind/partitions.js`,
    find: /replicas\?\.count\(connection\)/,
    put: 'undefined',
    test: 'that has only just joined',
  },
  'the fold of a restock': {
    file: `${FEATURES}/counter/scripts.js`,
    find: /counter\.value \+ source - counter\.base/,
    put: 'counter.value',
    chaos: { only: ['delay'] },
  },
  "the memory of an add's id": {
    file: `${FEATURES}/counter/scripts.js`,
    find: /then return outcome, value end/,
    put: 'then end',
    chaos: { only: ['lost reply'] },
  },
  'the report of a loss': {
    file: `${FEATURES}/write-behind/partitions.js`,
    find: /this\.redis\.reporter\.emit\('error', this\.loss\)/,
    put: '',
    chaos: { only: ['restart from a snapshot'] },
  },
  'the ban on flushing suspect puts': {
    file: `${FEATURES}/write-behind/scripts/ledger.js`,
    find: /then remove\(id\) end/,
    put: 'then end',
    test: 'its old writes are neither used nor flushed',
  },
  'the comparison of a suspect counter with the source': {
    file: `${FEATURES}/counter/scripts.js`,
    find: /return ledger\.suspect > 0/,
    put: 'return false',
    test: 'its old writes are neither used nor flushed',
  },
  'the ban on a time to live for a held lock': {
    file: `${FEATURES}/lock/script.js`,
    find: /redis\.call\('PERSIST', key\)/,
    put: "redis.call('PEXPIRE', key, life)",
    test: 'nothing that counts can be evicted',
  },
  'the wait for locks on a new server': {
    file: `${FEATURES}/lock/script.js`,
    find: /if isNewServer or /,
    put: 'if ',
    test: 'nobody else gets a lock',
  },
  "a derived entry's tag for an inner key": {
    file: DEPENDENCIES,
    find: /tags\.add\(keyTag\(inner\.name, id\)\)/,
    put: '',
    chaos: { only: ['delay'] },
  },
  "a derived entry's tag for an inner clear": {
    file: DEPENDENCIES,
    find: /tags\.add\(cacheTag\(inner\.name\)\)/,
    put: '',
    chaos: { only: ['delay'] },
  },
  "the inner entries' tags on a derived entry": {
    file: DEPENDENCIES,
    find: /entry\?\.tags \?\? NO_TAGS/,
    put: 'NO_TAGS',
    chaos: { only: ['delay'] },
  },
  'the end of a derived load with an inner one': {
    file: DEPENDENCIES,
    find: /this\.#lower\(standing\)/,
    put: '',
    test: 'waits for the old row',
  },
  'the end of derived entries at a refresh': {
    file: 'tiercel/dist/write/writer.js',
    find: /state\.dropDependents\(id, 'replaced'\)/,
    put: '{}',
    chaos: { only: ['script flush'] },
  },
  'the marker on a tag': {
    file: `${REDIS}/tag-fence.js`,
    find: /\? 'marked'/,
    put: '? undefined',
    chaos: { only: ['kill'] },
  },
  "a tag's wait for strong readers": {
    file: `${REDIS}/stamps.js`,
    find: /await awaitReaders/,
    put: 'void awaitReaders',
    chaos: { strongOnly: true },
  },
  "the heard tick as a derived entry's stamp": {
    file: `${REDIS}/redis-store.js`,
    find: /heard \?\? entry\.tick/,
    put: 'entry.tick',
    test: 'still on the bus',
  },
  "the wait for our own invalidation before a derived entry's stamp": {
    file: 'tiercel/dist/write/applied.js',
    find: /this\.#holds\[0\]\?\.position \?\? heard/,
    put: 'heard',
    test: 'the echo of our own',
  },
  "the oldest inner start as a derived entry's": {
    file: DEPENDENCIES,
    find: /entry\?\.startedAt \?\? this\.startedAt/,
    put: 'Infinity',
    test: 'trusted no further',
  },
  'the closing of an outer load to readers when an inner one is unregistered': {
    file: 'tiercel/dist/read/running-loads.js',
    find: /load\.unregistered\(\);/,
    put: '',
    test: 'waits for the old row',
  },
  "the outbox's cover of derived entries": {
    file: 'tiercel/dist/write/invalidator.js',
    find: /this\.#queuedTags\.has\(tag\)/,
    put: 'false',
    test: 'of a row in it is queued',
  },
  'the end of derived entries at a new Cluster node': {
    file: `${REDIS}/redis-fleet.js`,
    find: /this\.events\.emit\('deposed'\)/,
    put: '0',
    test: 'its builder meets a new node',
  },
  'the wait of later reads for an unconfirmed fill': {
    file: 'tiercel/dist/read/reader.js',
    find: / \|\| entry\.isUnconfirmed/,
    put: '',
    test: 'a value that Redis refuses',
  },
  "the deadline of a set's offer": {
    file: `${REDIS}/scripts/change.js`,
    find: /now <= deadline and/,
    put: '',
    test: 'lands after a later write',
  },
  "a failed set's wait for the deadline of its offer": {
    file: `${REDIS}/changes.js`,
    find: /await this\.#offers\.lapsed\(\)/,
    put: '',
    test: 'lands after a later write',
  },
  "the wait of later writes for a failed set's deadline": {
    file: `${REDIS}/changes.js`,
    find: / \?\? this\.#offers\.lapsing/,
    put: '',
    test: 'does not overtake its instance',
  },
  'the age limit on the clock reading behind a deadline': {
    file: `${REDIS}/offers.js`,
    find: /> OFFSET_LASTS/,
    put: '> Infinity',
    test: 'when the clocks have drifted',
  },
  'the broadcast of the tag that a writer with another addressing records': {
    file: `${REDIS}/changes.js`,
    find: /other !== undefined \|\| /,
    put: '',
    test: 'a writer with another addressing wrote',
  },
  'the count of drops during an offer': {
    file: 'tiercel/dist/write/writer.js',
    find: /drops\(\) > 2/,
    put: 'drops() < 0',
    test: 'heard of before its reply',
  },
  "the heard ticks of an instance's own keys": {
    file: `${REDIS}/changes.js`,
    find: /stamps\.recent\.addKeys\(.*\)/,
    put: '',
    test: "own instance's write or another's",
  },
  "the heard ticks of others' keys": {
    file: `${REDIS}/receiver.js`,
    find: /recent\.addKeys\(.*\)/,
    put: '',
    test: "own instance's write or another's",
  },
  "the heard ticks of an instance's own tags": {
    file: `${REDIS}/stamps.js`,
    find: /this\.recent\.add\(.*\)/,
    put: '',
    test: "own instance's write or another's",
  },
  'the end of heard ticks at a gap': {
    file: `${REDIS}/stamps.js`,
    find: /this\.recent\.forget\(\)/,
    put: '',
    test: 'when the message was lost',
  },
  'the distrust of heard ticks on a silent bus': {
    file: `${REDIS}/redis-store.js`,
    find: / && this\.sync\.isHeard\(.*now\(\)\)/,
    put: '',
    test: 'has been silent for maxStaleness',
  },
  'the dating of a Redis hit by the heard ticks': {
    file: `${REDIS}/cache-sync.js`,
    find: /this\.isHeard\(now\) \?/,
    put: 'false ?',
    test: 'no longer than the bus was heard',
  },
  'the look at an entry before it is handed over': {
    file: `${REDIS}/scripts/wake.js`,
    find: /message = ARGV\[2\]/,
    put: '',
    test: 'not one that Redis has refused',
  },
  'the lease of an entry that is handed over': {
    file: `${REDIS}/encryption.js`,
    find: /token \+ key/,
    put: 'key',
    test: 'waits for a later lease',
  },
  "shadow mode's excuse of an overtaken reply": {
    file: `${FEATURES}/shadow/shadow.js`,
    find: /if \(isOvertaken\)/,
    put: 'if (false)',
    test: 'heard before the reply',
  },
  "shadow mode's excuse while the bus is silent": {
    file: `${FEATURES}/shadow/suspects.js`,
    find: / && clock\.now\(\) < state\.trust\.until/,
    put: '',
    test: 'cannot hear the bus',
  },
}
