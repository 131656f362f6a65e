import { withCache } from '@tiercel/adapters/pg'
import pg from 'pg'
import { useFleet } from '../../core/test/support/fleet.js'
import { useDatabase } from '../../invalidation/test/databases.js'
import { describeOrms } from './orms/conformance.js'

describeOrms(useFleet(), useDatabase('postgres'), () => ({ module: pg, withCache }))
